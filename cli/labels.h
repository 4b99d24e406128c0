#pragma once

#include <vector>

#include "tensord/core/status.h"

namespace tensord::cli {

// Names for class ids. A class without one goes by its number.
class Labels {
 public:
  // A UTF-8 file with the name of class 0 on its first line, and so on.
  static absl::StatusOr<Labels> Read(const std::string& path);

  bool Has(int32_t id) const { return id >= 0 && id < std::ssize(names_) && !names_[id].empty(); }
  std::string Of(int32_t id) const { return Has(id) ? names_[id] : absl::StrCat(id); }

 private:
  std::vector<std::string> names_;
};

}  // namespace tensord::cli
