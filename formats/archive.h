// Files of named tensors.
#pragma once

#include <memory>
#include <vector>

#include "tensord/core/tensor.h"

namespace tensord::formats {

// Opening one checks its index. Its errors do not name the path.
class Archive {
 public:
  virtual ~Archive() = default;

  virtual const std::vector<std::string>& names() const = 0;
  // Reads only the tensor at this index of names().
  virtual absl::StatusOr<HostTensor> Read(size_t index) = 0;
  // If the file is one of several that hold a model, describes it, such as "shard 1 of 3 of a split
  // GGUF". Otherwise it is empty.
  virtual std::string shard() const { return ""; }
};

absl::StatusOr<std::unique_ptr<Archive>> OpenNpz(const std::string& path);

}  // namespace tensord::formats
