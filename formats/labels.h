#pragma once

#include <map>

#include "tensord/formats/json.h"

namespace tensord::formats {

// Names for class ids. A class without one goes by its number.
class Labels {
 public:
  // Whether each line of a text file starts with its class's id.
  enum class Numbering { kDetect, kByLine, kNumbered };

  // A text, YAML or JSON file in UTF-8; or `coco` or `coco91`, unless a file has that name.
  static absl::StatusOr<Labels> Read(const std::string& path,
                                     Numbering numbering = Numbering::kDetect);
  // From what such a YAML or JSON file holds.
  static absl::StatusOr<Labels> FromStructure(const Json& structure);

  void Set(int32_t id, std::string name) { names_[id] = std::move(name); }
  const std::map<int32_t, std::string>& names() const { return names_; }
  bool Has(int32_t id) const { return names_.contains(id); }
  std::string Of(int32_t id) const { return Has(id) ? names_.at(id) : absl::StrCat(id); }

 private:
  std::map<int32_t, std::string> names_;
};

}  // namespace tensord::formats
