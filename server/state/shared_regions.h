// Regions of memory that another process on this host owns.
#pragma once

#include "tensord/core/descriptor.h"
#include "tensord/engine/device/mapper.h"
#include "tensord/engine/exec/external_memory.h"
#include "tensord/v1/region.pb.h"

namespace tensord::server {

// Memory that a client has registered.
class Region : public engine::ExternalMemory {
 public:
  Region(v1::RegionKind kind, int64_t size) : ExternalMemory(size), kind_(kind) {}

  v1::RegionKind kind() const { return kind_; }

 private:
  const v1::RegionKind kind_;
};

using RegionRef = std::shared_ptr<const Region>;

// Opens a POSIX shared memory object that exists. The key is checked first.
absl::StatusOr<FileDescriptor> OpenSharedObject(const std::string& key);

// `mapper` is null on the CPU.
absl::StatusOr<RegionRef> OpenSystemRegion(engine::Mapper* mapper, const std::string& key,
                                           int64_t offset, int64_t length);
absl::StatusOr<RegionRef> OpenCudaRegion(engine::Mapper* mapper, const std::string& handle,
                                         int64_t offset, int64_t length);

}  // namespace tensord::server
