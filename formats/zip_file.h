#pragma once

#include <memory>

#include "tensord/core/status.h"

struct zip;

namespace tensord::formats {

class ZipFile {
 public:
  // `kind` names the format that is built on ZIP, for the error.
  static absl::StatusOr<ZipFile> Open(const std::string& path, const char* kind);

  int64_t size() const;
  std::string NameOf(int64_t entry) const;
  absl::StatusOr<std::string> Read(int64_t entry) const;

 private:
  std::shared_ptr<zip> zip_;
};

}  // namespace tensord::formats
