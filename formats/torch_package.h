// The .pt2 files that PyTorch's AOTInductor makes: a model as a shared library, with its kernels.
#pragma once

#include <filesystem>
#include <map>

#include "tensord/core/status.h"

namespace tensord::formats {

// A package's files, in a temporary folder that lasts as long as this.
class TorchPackage {
 public:
  static absl::StatusOr<std::shared_ptr<const TorchPackage>> Unpack(const std::string& path);

  TorchPackage() = default;
  TorchPackage(const TorchPackage&) = delete;
  TorchPackage& operator=(const TorchPackage&) = delete;
  ~TorchPackage();

  const std::filesystem::path& folder() const { return folder_; }
  const std::filesystem::path& library() const { return library_; }
  const std::map<std::string, std::string>& metadata() const { return metadata_; }

 private:
  absl::Status Add(const std::string& name, const std::string& bytes);

  std::filesystem::path folder_;
  std::filesystem::path library_;
  std::map<std::string, std::string> metadata_;
};

}  // namespace tensord::formats
