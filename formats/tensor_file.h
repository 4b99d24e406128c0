// The files that tensors are read from: PATH.npy, PATH.gguf and PATH.gguf:NAME.
#pragma once

#include "tensord/core/tensor.h"

namespace tensord::formats {

bool NamesTensorFile(const std::string& text);

// Text that is none of those is read as a .npy file.
absl::StatusOr<HostTensor> ReadTensorFile(const std::string& text);

}  // namespace tensord::formats
