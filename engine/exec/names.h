// How a program finds what it names. The server's store and its table of regions implement these.
#pragma once

#include "tensord/core/tensor.h"
#include "tensord/engine/exec/external_memory.h"

namespace tensord::engine {

// A tensor that is written once, before it is shared. Its memory is freed with the last reference,
// so a request holds its references until its work on the device is complete.
struct DeviceTensor {
  TensorSpec spec;
  std::shared_ptr<void> buffer;  // A reshaped tensor shares it.
};

using TensorRef = std::shared_ptr<const DeviceTensor>;
using NamedTensors = std::vector<std::pair<std::string, TensorRef>>;

// A name is 1 to 255 bytes without control characters.
absl::Status CheckName(const std::string& name);

class TensorNames {
 public:
  virtual absl::StatusOr<TensorRef> Find(const std::string& name) const = 0;

 protected:
  ~TensorNames() = default;
};

class RegionNames {
 public:
  virtual absl::StatusOr<ExternalRef> Find(const std::string& name) const = 0;

 protected:
  ~RegionNames() = default;
};

}  // namespace tensord::engine
