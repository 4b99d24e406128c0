#include "tensord/server/runtime/store.h"

#include <algorithm>
#include <mutex>

#include <absl/strings/ascii.h>

namespace tensord::server {
namespace {

absl::Status NotStored(const std::string& name) {
  return absl::NotFoundError(absl::StrCat("no tensor is stored under the name ", Quoted(name)));
}

}  // namespace

absl::Status CheckName(const std::string& name) {
  constexpr size_t kLongest = 255;
  if (name.empty() || name.size() > kLongest) {
    return Invalid("name: expected 1 to ", kLongest, " bytes, got ", name.size());
  }
  if (std::any_of(name.begin(), name.end(), absl::ascii_iscntrl)) {
    return Invalid("name: expected no control characters, got ", Quoted(name));
  }
  return absl::OkStatus();
}

absl::StatusOr<Binding> Store::Snapshot::Stat(const std::string& name) const {
  const auto found = store_.bindings_.find(name);
  if (found == store_.bindings_.end() || found->second.expired()) return NotStored(name);
  return found->second;
}

absl::StatusOr<TensorRef> Store::Snapshot::Find(const std::string& name) const {
  TD_ASSIGN_OR_RETURN(Binding binding, Stat(name));
  return std::move(binding.tensor);
}

void Store::Attach(std::unique_ptr<Shelf> shelf, Bindings saved) {
  const std::scoped_lock lock(shelf_mutex_, mutex_);
  shelf_ = std::move(shelf);
  Bind(saved);
}

absl::Status Store::CheckCanPersist() const {
  if (shelf_ != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError("nothing can persist; start tensord with --state-dir");
}

Bindings Store::List(const std::string& prefix) const {
  const std::shared_lock lock(mutex_);
  Bindings listed;
  for (auto entry = bindings_.lower_bound(prefix);
       entry != bindings_.end() && entry->first.starts_with(prefix); ++entry) {
    if (!entry->second.expired()) listed.insert(listed.end(), *entry);
  }
  return listed;
}

int64_t Store::size() const {
  const std::shared_lock lock(mutex_);
  return std::ssize(bindings_);
}

absl::Status Store::Publish(std::vector<std::pair<std::string, TensorRef>> tensors,
                            const Lifetime& lifetime) {
  const absl::Time expiry = absl::Now() + lifetime.ttl.value_or(default_ttl_);
  Bindings bindings;
  for (auto& entry : tensors) bindings[std::move(entry.first)] = {std::move(entry.second), expiry};
  {
    const std::lock_guard lock(mutex_);
    TD_RETURN_IF_ERROR(CheckRoom(bindings));
    const auto persistent = [&](const auto& named) { return IsPersistent(named.first); };
    if (!lifetime.persistent && std::ranges::none_of(bindings, persistent)) {
      Bind(bindings);
      return absl::OkStatus();
    }
  }
  return PublishToShelf(bindings, lifetime);
}

absl::Status Store::PublishToShelf(Bindings& bindings, const Lifetime& lifetime) {
  TD_RETURN_IF_ERROR(CheckCanPersist());
  const std::lock_guard shelf_lock(shelf_mutex_);
  Bindings lasting;
  std::vector<std::string> new_on_shelf;
  for (auto& [name, binding] : bindings) {
    RemoveIfExpired(name);
    const std::shared_lock lock(mutex_);
    binding.persistent = lifetime.persistent || IsPersistent(name);
    if (!binding.persistent) continue;
    if (!lifetime.ttl) binding.expiry = absl::InfiniteFuture();
    if (!IsPersistent(name)) new_on_shelf.push_back(name);
    lasting[name] = binding;
  }
  if (absl::Status saved = shelf_->Save(lasting); !saved.ok()) {
    for (const std::string& name : new_on_shelf) shelf_->Erase(name).IgnoreError();
    return saved;
  }
  const std::lock_guard lock(mutex_);
  Bind(bindings);
  return absl::OkStatus();
}

absl::Status Store::Remove(const std::string& name) {
  Bindings::node_type removed;  // It is freed only after the locks.
  std::unique_lock shelf_lock(shelf_mutex_, std::defer_lock);
  std::unique_lock lock(mutex_);
  if (IsPersistent(name)) {
    lock.unlock();
    shelf_lock.lock();
    TD_RETURN_IF_ERROR(shelf_->Erase(name));
    lock.lock();
  }
  removed = bindings_.extract(name);
  return removed && !removed.mapped().expired() ? absl::OkStatus() : NotStored(name);
}

void Store::RemoveExpired() {
  std::vector<Bindings::node_type> removed;
  std::vector<std::string> persistent;
  {
    const absl::Time now = absl::Now();
    const std::lock_guard lock(mutex_);
    if (now < first_expiry_) return;
    first_expiry_ = absl::InfiniteFuture();
    for (auto next = bindings_.begin(); next != bindings_.end();) {
      const auto entry = next++;
      if (now < entry->second.expiry) {
        first_expiry_ = std::min(first_expiry_, entry->second.expiry);
      } else if (entry->second.persistent) {
        persistent.push_back(entry->first);
      } else {
        removed.push_back(bindings_.extract(entry));
      }
    }
  }
  removed.clear();
  for (const std::string& name : persistent) {
    const std::lock_guard shelf_lock(shelf_mutex_);
    RemoveIfExpired(name);
  }
}

void Store::RemoveIfExpired(const std::string& name) {
  std::unique_lock lock(mutex_);
  const auto found = bindings_.find(name);
  if (found == bindings_.end() || !found->second.expired()) return;
  const Bindings::node_type removed = bindings_.extract(found);
  lock.unlock();
  // The shelf knows the expiry too, so what it fails to erase does not come back.
  if (removed.mapped().persistent) shelf_->Erase(name).IgnoreError();
}

bool Store::IsPersistent(const std::string& name) const {
  const auto found = bindings_.find(name);
  return found != bindings_.end() && found->second.persistent;
}

absl::Status Store::CheckRoom(const Bindings& bindings) const {
  const size_t added = std::ranges::count_if(
      bindings, [&](const auto& named) { return !bindings_.contains(named.first); });
  if (added == 0 || bindings_.size() + added <= kMaxTensors) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("at most ", kMaxTensors, " tensors can be stored"));
}

void Store::Bind(Bindings& bindings) {
  for (auto& [name, binding] : bindings) {
    first_expiry_ = std::min(first_expiry_, binding.expiry);
    std::swap(bindings_[name], binding);
  }
}

}  // namespace tensord::server
