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

absl::StatusOr<TensorRef> Store::Snapshot::Find(const std::string& name) const {
  const auto found = store_.tensors_.find(name);
  if (found == store_.tensors_.end()) return NotStored(name);
  return found->second;
}

std::vector<NamedSpec> Store::List(const std::string& prefix) const {
  const std::shared_lock lock(mutex_);
  std::vector<NamedSpec> listed;
  for (auto entry = tensors_.lower_bound(prefix);
       entry != tensors_.end() && entry->first.starts_with(prefix); ++entry) {
    listed.push_back({entry->first, entry->second->spec});
  }
  return listed;
}

int64_t Store::size() const {
  const std::shared_lock lock(mutex_);
  return static_cast<int64_t>(tensors_.size());
}

// Both writers let go of old tensors only after the lock.

void Store::Publish(std::vector<std::pair<std::string, TensorRef>> tensors) {
  const std::lock_guard lock(mutex_);
  for (auto& entry : tensors) tensors_[std::move(entry.first)].swap(entry.second);
}

absl::Status Store::Remove(const std::string& name) {
  decltype(tensors_)::node_type removed;
  const std::lock_guard lock(mutex_);
  removed = tensors_.extract(name);
  return removed ? absl::OkStatus() : NotStored(name);
}

}  // namespace tensord::server
