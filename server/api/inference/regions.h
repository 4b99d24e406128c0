#pragma once

#include "tensord/core/mutex.h"
#include "tensord/server/state/region_table.h"

namespace tensord::server {

// The regions that Triton's clients registered, so that their "unregister all" spares those of
// tensord's own clients. Thread-safe.
class InferenceRegions {
 public:
  using Kind = v1::RegisterRegionRequest::MemoryCase;

  struct Entry {
    v1::RegisterRegionRequest request;
    int64_t device_id = 0;  // As the client numbers its GPUs.
    std::weak_ptr<const engine::ExternalMemory> region;
  };

  explicit InferenceRegions(RegionTable& table) : table_(table) {}

  absl::Status Register(const v1::RegisterRegionRequest& request, int64_t device_id) {
    const MutexLock lock(mutex_);
    ForgetUnregistered();
    TD_RETURN_IF_ERROR(table_.Register(request));
    entries_.push_back({request, device_id, table_.Find(request.name()).value_or(nullptr)});
    return absl::OkStatus();
  }

  // For these two, an empty name means all of that kind.
  absl::StatusOr<std::vector<Entry>> List(Kind kind, const std::string& name) {
    const MutexLock lock(mutex_);
    TD_ASSIGN_OR_RETURN(std::vector<Entry> found, Matching(kind, name));
    if (name.empty() || !found.empty()) return found;
    return absl::NotFoundError(
        absl::StrCat("no region of that kind is registered as ", Quoted(name)));
  }

  absl::Status Unregister(Kind kind, const std::string& name) {
    const MutexLock lock(mutex_);
    TD_ASSIGN_OR_RETURN(const std::vector<Entry> found, Matching(kind, name));
    for (const Entry& entry : found) TD_RETURN_IF_ERROR(table_.Unregister(entry.request.name()));
    return absl::OkStatus();
  }

 private:
  void ForgetUnregistered() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    std::erase_if(entries_, [&](const Entry& entry) {
      const absl::StatusOr<engine::ExternalRef> current = table_.Find(entry.request.name());
      return !current.ok() || *current != entry.region.lock();
    });
  }

  absl::StatusOr<std::vector<Entry>> Matching(Kind kind, const std::string& name)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    TD_RETURN_IF_ERROR(table_.CheckAllowed());
    ForgetUnregistered();
    std::vector<Entry> found;
    std::ranges::copy_if(entries_, std::back_inserter(found), [&](const Entry& entry) {
      return entry.request.memory_case() == kind && (name.empty() || entry.request.name() == name);
    });
    return found;
  }

  RegionTable& table_;
  Mutex mutex_;
  std::vector<Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::server
