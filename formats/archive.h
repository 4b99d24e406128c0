// Files of named tensors.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "tensord/core/tensor.h"

namespace tensord::formats {

// Opening one checks its index. Its errors do not name the path.
class Archive {
 public:
  virtual ~Archive() = default;

  // Each once.
  virtual const std::vector<std::string>& names() const = 0;
  // Reads only the tensor with this place among the names.
  virtual absl::StatusOr<HostTensor> Read(size_t index) = 0;
};

absl::StatusOr<std::unique_ptr<Archive>> OpenNpz(const std::string& path);
absl::StatusOr<std::unique_ptr<Archive>> OpenSafetensors(const std::string& path);

// A packed tensor is written as U8, with its type in the metadata as "tensord.dtype:NAME".
absl::Status WriteSafetensors(const std::string& path,
                              std::span<const std::pair<std::string, const HostTensor*>> tensors);

}  // namespace tensord::formats
