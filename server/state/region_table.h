#pragma once

#include <map>
#include <thread>

#include "tensord/core/descriptor.h"
#include "tensord/core/mutex.h"
#include "tensord/engine/device/mapper.h"
#include "tensord/engine/exec/names.h"
#include "tensord/server/state/shared_regions.h"

namespace tensord::server {

// Binds names to the regions that callers share. Thread-safe.
class RegionTable final : public engine::RegionNames {
 public:
  static constexpr size_t kMaxRegions = 256;

  // `mapper` is null on the CPU. Unless `allowed`, every method fails with UNIMPLEMENTED.
  RegionTable(engine::Mapper* mapper, bool allowed);

  absl::Status CheckAllowed() const;
  absl::Status Register(const v1::RegisterRegionRequest& request);
  // An unknown name is not an error, since the region may have been unregistered already when its
  // owner released the lock.
  absl::Status Unregister(const std::string& name);
  absl::StatusOr<std::vector<v1::RegionInfo>> List() const;
  absl::StatusOr<engine::ExternalRef> Find(const std::string& name) const override;

  // Unregisters the regions whose owners' locks are gone. It also happens every second.
  void ForgetOrphans();

 private:
  struct Entry {
    RegionRef region;
    FileDescriptor owner;
  };

  absl::Status CheckRoom(const v1::RegisterRegionRequest& request) const;

  engine::Mapper* const mapper_;
  const bool allowed_;
  Mutex registering_;  // Pinning is slow, and must not hold up Find().
  mutable Mutex mutex_;
  std::map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  std::jthread sweeper_;
};

}  // namespace tensord::server
