#include "tensord/server/state/region_table.h"

#include <sys/file.h>

#include "tensord/core/host.h"
#include "tensord/server/state/periodic.h"

namespace tensord::server {
namespace {

bool IsUnlocked(const FileDescriptor& file) {
  return flock(file.get(), LOCK_EX | LOCK_NB) == 0 && flock(file.get(), LOCK_UN) == 0;
}

absl::StatusOr<FileDescriptor> OpenOwner(const std::string& key) {
  if (key.empty()) return FileDescriptor();
  TD_ASSIGN_OR_RETURN(FileDescriptor owner, OpenSharedObject(key));
  if (IsUnlocked(owner)) return Invalid("expected a flock on ", Quoted(key), ", got none");
  return owner;
}

absl::StatusOr<RegionRef> Open(engine::Mapper* mapper, const v1::RegisterRegionRequest& request) {
  if (request.has_system_key()) {
    return InContext("system_key", OpenSystemRegion(mapper, request.system_key(), request.offset(),
                                                    request.length()));
  }
  return InContext("cuda_handle", OpenCudaRegion(mapper, request.cuda_handle(), request.offset(),
                                                 request.length()));
}

}  // namespace

RegionTable::RegionTable(engine::Mapper* mapper, bool allowed)
    : mapper_(mapper), allowed_(allowed) {
  if (allowed) sweeper_ = Every(std::chrono::seconds(1), [this] { ForgetOrphans(); });
}

absl::Status RegionTable::CheckAllowed() const {
  if (allowed_) return absl::OkStatus();
  return absl::UnimplementedError("shared memory is off; start tensord with --allow-shared-memory");
}

absl::Status RegionTable::CheckRoom(const v1::RegisterRegionRequest& request) const {
  const MutexLock lock(mutex_);
  if (entries_.contains(request.name())) {
    return absl::AlreadyExistsError(
        absl::StrCat("a region is already registered as ", Quoted(request.name())));
  }
  if (entries_.size() >= kMaxRegions) {
    return absl::ResourceExhaustedError(
        absl::StrCat("at most ", kMaxRegions, " regions can be registered"));
  }
  int64_t room = HostMemoryBytes() / 2;
  for (const auto& [name, entry] : entries_) {
    if (entry.region->kind() != v1::REGION_KIND_CUDA) room -= entry.region->size();
  }
  if (!request.has_system_key() || request.length() <= room) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "length: expected at most ", BytesText(room),
      ", since regions may take half of the host's memory, got ", BytesText(request.length())));
}

absl::Status RegionTable::Register(const v1::RegisterRegionRequest& request) {
  TD_RETURN_IF_ERROR(CheckAllowed());
  TD_RETURN_IF_ERROR(engine::CheckName(request.name()));
  if (request.memory_case() == v1::RegisterRegionRequest::MEMORY_NOT_SET) {
    return Invalid("expected a system_key or a cuda_handle, got neither");
  }
  if (request.length() < 1) return Invalid("length: expected 1 or more, got ", request.length());
  // So that, from the start of the region, an aligned offset is an aligned address.
  if (request.offset() % 8 != 0) {
    return Invalid("offset: expected a multiple of 8, got ", request.offset());
  }
  const MutexLock one_at_a_time(registering_);
  ForgetOrphans();
  TD_RETURN_IF_ERROR(CheckRoom(request));
  TD_ASSIGN_OR_RETURN(FileDescriptor owner, InContext("owner_key", OpenOwner(request.owner_key())));
  TD_ASSIGN_OR_RETURN(RegionRef region, Open(mapper_, request));
  const MutexLock lock(mutex_);
  entries_.emplace(request.name(), Entry{std::move(region), std::move(owner)});
  return absl::OkStatus();
}

absl::Status RegionTable::Unregister(const std::string& name) {
  decltype(entries_)::node_type removed;  // Unmapped after the lock is released.
  const MutexLock lock(mutex_);
  removed = entries_.extract(name);
  return CheckAllowed();
}

void RegionTable::ForgetOrphans() {
  std::vector<RegionRef> removed;
  const MutexLock lock(mutex_);
  std::erase_if(entries_, [&](const auto& named) {
    const auto& [region, owner] = named.second;
    const bool orphaned = owner.get() >= 0 && IsUnlocked(owner);
    if (orphaned) removed.push_back(region);
    return orphaned;
  });
}

absl::StatusOr<std::vector<v1::RegionInfo>> RegionTable::List() const {
  TD_RETURN_IF_ERROR(CheckAllowed());
  const MutexLock lock(mutex_);
  std::vector<v1::RegionInfo> listed;
  for (const auto& [name, entry] : entries_) {
    v1::RegionInfo& info = listed.emplace_back();
    info.set_name(name);
    info.set_kind(entry.region->kind());
    info.set_length(entry.region->size());
  }
  return listed;
}

absl::StatusOr<engine::ExternalRef> RegionTable::Find(const std::string& name) const {
  TD_RETURN_IF_ERROR(CheckAllowed());
  const MutexLock lock(mutex_);
  const auto found = entries_.find(name);
  if (found != entries_.end()) return found->second.region;
  return absl::NotFoundError(absl::StrCat("no region is registered as ", Quoted(name)));
}

}  // namespace tensord::server
