#pragma once

#include <map>

#include "tensord/core/status.h"

namespace tensord::cli {

// Names for class ids. A class without one goes by its number.
class Labels {
 public:
  // Whether each line of a text file starts with its class's id.
  enum class Numbering { kDetect, kByLine, kNumbered };

  // A text, YAML or JSON file in UTF-8; or `coco` or `coco91`, unless a file has that name.
  static absl::StatusOr<Labels> Read(const std::string& path,
                                     Numbering numbering = Numbering::kDetect);

  bool Has(int32_t id) const { return names_.contains(id); }
  std::string Of(int32_t id) const { return Has(id) ? names_.at(id) : absl::StrCat(id); }

 private:
  std::map<int32_t, std::string> names_;
};

}  // namespace tensord::cli
