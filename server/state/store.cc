#include "tensord/server/state/store.h"

#include <algorithm>

#include <absl/cleanup/cleanup.h>

#include "tensord/proto/convert.h"

namespace tensord::server {
namespace {

absl::Status NotStored(const std::string& name) {
  return absl::NotFoundError(absl::StrCat("no tensor is stored under the name ", Quoted(name)));
}

// About what a name, its binding and the tensor's description take of the host's memory.
int64_t BytesOfBinding(const std::string& name) { return 448 + std::ssize(name); }

std::string VersionText(int64_t version) {
  return version == 0 ? "no tensor" : absl::StrCat("version ", version);
}

}  // namespace

v1::TensorInfo InfoOf(const std::string& name, const Binding& binding) {
  v1::TensorInfo info = ToProto(name, binding.tensor->spec);
  info.set_persistent(binding.persistent);
  info.set_version(binding.version);
  if (binding.expiry != absl::InfiniteFuture()) {
    info.set_ttl_ns(std::max<int64_t>(absl::ToInt64Nanoseconds(binding.expiry - absl::Now()), 1));
  }
  return info;
}

absl::StatusOr<Binding> Store::Snapshot::Stat(const std::string& name) const {
  store_.mutex_.AssumeReaderHeld();
  const auto found = store_.bindings_.find(name);
  if (found == store_.bindings_.end() || found->second.expired()) return NotStored(name);
  return found->second;
}

absl::StatusOr<engine::TensorRef> Store::Snapshot::Find(const std::string& name) const {
  TD_ASSIGN_OR_RETURN(Binding binding, Stat(name));
  return std::move(binding.tensor);
}

Store::Store(absl::Duration default_ttl, engine::HostBudget* budget)
    : default_ttl_(default_ttl), names_(budget) {
  disk_.AddSlot();
  disk_.Limit({.requests = kMaxWaitingChanges});
}

void Store::Attach(std::unique_ptr<PersistentStorage> storage, Bindings saved) {
  const WriterLock lock(mutex_);
  storage_ = std::move(storage);
  for (auto& [name, binding] : saved) {
    // Files written by the first release have no version. Such a tensor has version 1 until it is
    // replaced.
    if (binding.version == 0) binding.version = 1;
    last_version_ = std::max(last_version_, binding.version);
  }
  Bind(std::exchange(saved, {}));
}

absl::Status Store::CheckCanPersist() const {
  if (storage_ != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError("nothing can persist; start tensord with --state-dir");
}

absl::StatusOr<Bindings> Store::List(const std::string& prefix,
                                     const engine::Origin& origin) const {
  const ReaderLock lock(mutex_);
  Bindings listed;
  for (auto entry = bindings_.lower_bound(prefix);
       entry != bindings_.end() && entry->first.starts_with(prefix); ++entry) {
    if (entry->second.expired()) continue;
    TD_RETURN_IF_ERROR(origin.Hold(512 + 3 * std::ssize(entry->first), "the list"));
    listed.insert(listed.end(), *entry);
  }
  return listed;
}

int64_t Store::size() const {
  const ReaderLock lock(mutex_);
  return std::ssize(bindings_);
}

absl::Status Store::CheckVersions(const Versions& versions) const {
  if (versions.empty()) return absl::OkStatus();
  const ReaderLock lock(mutex_);
  return CompareVersions(versions);
}

absl::Status Store::CheckRoomFor(const std::string& name) const {
  const ReaderLock lock(mutex_);
  return CheckRoom({{name, {}}});
}

absl::StatusOr<Bindings> Store::Publish(engine::NamedTensors tensors, const Lifetime& lifetime,
                                        const Conditions& conditions) {
  const absl::Duration ttl = lifetime.ttl.value_or(default_ttl_);
  const absl::Time expiry =
      ttl == absl::InfiniteDuration() ? absl::InfiniteFuture() : absl::Now() + ttl;
  Bindings bindings;
  for (auto& entry : tensors) bindings[std::move(entry.first)] = {std::move(entry.second), expiry};
  {
    Replaced replaced;
    const WriterLock lock(mutex_);
    bool needs_disk = lifetime.persistent;
    for (const auto& [name, binding] : bindings) needs_disk |= NeedsDisk(name);
    if (!needs_disk) {
      TD_RETURN_IF_ERROR(Approve(bindings, conditions));
      replaced = Bind(bindings);
      return bindings;
    }
  }
  return PublishPersistently(std::move(bindings), lifetime, conditions);
}

absl::StatusOr<Bindings> Store::PublishPersistently(Bindings bindings, const Lifetime& lifetime,
                                                    const Conditions& conditions) {
  TD_RETURN_IF_ERROR(CheckCanPersist());
  Replaced replaced;
  TD_ASSIGN_OR_RETURN(const auto slot, disk_.Acquire(conditions.interrupt, conditions.demand));
  for (const auto& [name, binding] : bindings) RemoveIfExpired(name);

  const absl::Cleanup unclaim = [this] {
    const WriterLock lock(mutex_);
    claimed_.clear();
  };
  Bindings lasting;
  std::vector<std::string> newly_persistent;
  {
    const WriterLock lock(mutex_);
    TD_RETURN_IF_ERROR(Approve(bindings, conditions));
    for (const auto& [name, version] : conditions.versions) claimed_.insert(name);
    for (auto& [name, binding] : bindings) {
      claimed_.insert(name);
      const Binding* old = PersistentBinding(name);
      binding.persistent = lifetime.persistent || old != nullptr;
      if (!binding.persistent) continue;
      if (!lifetime.ttl)
        binding.expiry = lifetime.persistent ? absl::InfiniteFuture() : old->expiry;
      if (old == nullptr) newly_persistent.push_back(name);
      lasting[name] = binding;
    }
  }
  if (absl::Status saved = storage_->Save(lasting, conditions.interrupt); !saved.ok()) {
    for (const std::string& name : newly_persistent) storage_->Erase(name).IgnoreError();
    return saved;
  }
  const WriterLock lock(mutex_);
  replaced = Bind(bindings);
  return bindings;
}

absl::Status Store::Remove(const std::string& name, const Conditions& conditions) {
  Node removed;
  engine::FairQueue::Slot slot;
  WriterLock lock(mutex_);
  if (NeedsDisk(name)) {
    lock.unlock();
    TD_ASSIGN_OR_RETURN(slot, disk_.Acquire(conditions.interrupt, conditions.demand));
    lock.lock();
  }
  TD_RETURN_IF_ERROR(CheckConditions(conditions));
  if (PersistentBinding(name) != nullptr) {
    lock.unlock();
    TD_RETURN_IF_ERROR(storage_->Erase(name));
    lock.lock();
  }
  const auto found = bindings_.find(name);
  if (found != bindings_.end()) removed = Unbind(found);
  return removed && !removed.mapped().expired() ? absl::OkStatus() : NotStored(name);
}

void Store::RemoveExpired() {
  std::vector<Node> removed;
  std::vector<std::string> persistent;
  {
    const absl::Time now = absl::Now();
    const WriterLock lock(mutex_);
    if (now < first_expiry_) return;
    first_expiry_ = absl::InfiniteFuture();
    for (auto next = bindings_.begin(); next != bindings_.end();) {
      const auto entry = next++;
      if (now < entry->second.expiry) {
        first_expiry_ = std::min(first_expiry_, entry->second.expiry);
      } else if (entry->second.persistent) {
        persistent.push_back(entry->first);
      } else {
        removed.push_back(Unbind(entry));
      }
    }
  }
  removed.clear();
  for (const std::string& name : persistent) {
    const absl::StatusOr<engine::FairQueue::Slot> slot = disk_.Acquire({}, {.admitted = true});
    RemoveIfExpired(name);
  }
}

void Store::RemoveIfExpired(const std::string& name) {
  WriterLock lock(mutex_);
  const auto found = bindings_.find(name);
  if (found == bindings_.end() || !found->second.expired()) return;
  const Node removed = Unbind(found);
  lock.unlock();
  // The storage records the expiry too, so a tensor that it fails to erase is not loaded again.
  if (removed.mapped().persistent) storage_->Erase(name).IgnoreError();
}

const Binding* Store::PersistentBinding(const std::string& name) const {
  const auto found = bindings_.find(name);
  return found != bindings_.end() && found->second.persistent ? &found->second : nullptr;
}

bool Store::NeedsDisk(const std::string& name) const {
  return PersistentBinding(name) != nullptr || claimed_.contains(name);
}

absl::Status Store::CompareVersions(const Versions& versions) const {
  for (const auto& [name, expected] : versions) {
    if (expected < 0) return Invalid("if_version: expected 0 or more, got ", expected);
    const auto found = bindings_.find(name);
    const int64_t actual =
        found == bindings_.end() || found->second.expired() ? 0 : found->second.version;
    if (actual == expected) continue;
    return absl::AbortedError(absl::StrCat("expected ", VersionText(expected), " under the name ",
                                           Quoted(name), ", got ", VersionText(actual)));
  }
  return absl::OkStatus();
}

absl::Status Store::CheckConditions(const Conditions& conditions) const {
  TD_RETURN_IF_ERROR(engine::Check(conditions.interrupt));
  return CompareVersions(conditions.versions);
}

absl::Status Store::CheckRoom(const Bindings& bindings) const {
  size_t added = 0;
  int64_t bytes = 0;
  for (const auto& [name, binding] : bindings) {
    if (bindings_.contains(name)) continue;
    ++added;
    bytes += BytesOfBinding(name);
  }
  if (added > 0 && bindings_.size() + added > kMaxTensors) {
    return absl::ResourceExhaustedError(
        absl::StrCat("at most ", kMaxTensors, " tensors can be stored"));
  }
  return engine::Charge(names_.budget()).Add(bytes, "a new name");
}

absl::Status Store::Approve(Bindings& bindings, const Conditions& conditions) {
  TD_RETURN_IF_ERROR(CheckConditions(conditions));
  TD_RETURN_IF_ERROR(CheckRoom(bindings));
  // Versions follow the clock, so that none is reused after a restart. A count of microseconds is
  // still exact as a double, which is how JSON numbers are often read.
  last_version_ = std::max(last_version_ + 1, absl::ToUnixMicros(absl::Now()));
  for (auto& [name, binding] : bindings) binding.version = last_version_;
  return absl::OkStatus();
}

Store::Replaced Store::Bind(const Bindings& bindings) {
  Replaced replaced;
  for (const auto& [name, binding] : bindings) {
    first_expiry_ = std::min(first_expiry_, binding.expiry);
    const auto [entry, is_new] = bindings_.try_emplace(name, binding);
    if (is_new) {
      names_.Resize(names_.bytes() + BytesOfBinding(name));
    } else {
      replaced.push_back(std::exchange(entry->second, binding).tensor);
    }
  }
  return replaced;
}

Store::Node Store::Unbind(Bindings::iterator entry) {
  names_.Resize(names_.bytes() - BytesOfBinding(entry->first));
  return bindings_.extract(entry);
}

}  // namespace tensord::server
