// Writes a tensor in the format that a path's extension names.
#pragma once

#include <vector>

#include "tensord/core/tensor.h"

namespace tensord::cli {

inline constexpr const char* kSavedExtensions =
    ".npy, .safetensors, .gguf, .txt, .csv, .tsv or .png";

struct SaveOptions {
  std::string format;         // For text, as NumberFormat takes it.
  std::vector<double> range;  // For PNG: the values of black and of full brightness, or nothing.
};

absl::Status CheckSavedExtension(const char* flag, const std::string& path);

absl::Status SaveTensor(const std::string& path, const std::string& name, const HostTensor& tensor,
                        const SaveOptions& options);

}  // namespace tensord::cli
