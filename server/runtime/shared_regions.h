// Regions of memory that another process on this host owns.
#pragma once

#include "tensord/core/descriptor.h"
#include "tensord/server/device/mapper.h"
#include "tensord/server/runtime/region.h"

namespace tensord::server {

// Opens a POSIX shared memory object that exists. The key is checked first.
absl::StatusOr<FileDescriptor> OpenSharedObject(const std::string& key);

// `mapper` is null on the CPU.
absl::StatusOr<RegionRef> OpenSystemRegion(Mapper* mapper, const std::string& key, int64_t offset,
                                           int64_t length);
absl::StatusOr<RegionRef> OpenCudaRegion(Mapper* mapper, const std::string& handle, int64_t offset,
                                         int64_t length);

}  // namespace tensord::server
