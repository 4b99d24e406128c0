#include "tensord/formats/labels.h"

#include <algorithm>
#include <filesystem>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "tensord/formats/coco_names.h"
#include "tensord/formats/file.h"
#include "tensord/formats/yaml.h"
#include "tensord/proto/convert.h"

namespace tensord::formats {
namespace {

using NamesById = std::map<int32_t, std::string>;

std::optional<int32_t> ClassIdIn(absl::string_view text) {
  int32_t id = 0;
  return absl::SimpleAtoi(text, &id) && id >= 0 ? std::optional(id) : std::nullopt;
}

absl::Status CheckLabel(const std::string& name) {
  if (IsUtf8(name) && std::ranges::none_of(name, absl::ascii_iscntrl)) return absl::OkStatus();
  return Invalid("expected UTF-8 text without control characters; save the file as UTF-8");
}

absl::Status AddName(int32_t id, const std::string& name, NamesById& names) {
  TD_RETURN_IF_ERROR(InContext(absl::StrCat("class ", id), CheckLabel(name)));
  if (name.empty() || names.emplace(id, name).second) return absl::OkStatus();
  return Invalid("expected one name for class ", id, ", got ", Quoted(names[id]), " and ",
                 Quoted(name));
}

NamesById CocoNames(bool by_category_id) {
  NamesById names;
  int32_t id = 0;
  for (const absl::string_view name : absl::StrSplit(kCocoCategories, ',')) {
    if (!name.empty()) names.emplace(by_category_id ? id : names.size(), name);
    ++id;
  }
  return names;
}

// Of a line such as "3 moth", "3: moth" or "3,moth".
std::optional<std::pair<int32_t, std::string>> SplitNumbered(const std::string& line) {
  const size_t digits = line.find_first_not_of("0123456789");
  const size_t name = line.find_first_not_of(" :,;.=)", digits);
  const std::optional<int32_t> id = ClassIdIn(line.substr(0, digits));
  if (!id || name == digits || name == std::string::npos) return std::nullopt;
  if (line[digits] == '.' && line[digits + 1] != ' ') return std::nullopt;  // Such as 1.5 litres.
  const bool quoted = line.size() > name + 1 && (line[name] == '"' || line[name] == '\'') &&
                      line.back() == line[name];
  return std::pair(*id, quoted ? line.substr(name + 1, line.size() - name - 2) : line.substr(name));
}

// Whether the lines start with class ids. Names may start with numbers too, as "20 km/h" does, so
// the numbers count as ids only if they start at 0 and leave few gaps.
absl::StatusOr<bool> IsNumbered(const std::vector<std::string>& lines) {
  std::vector<int32_t> ids;
  size_t others = 0;
  for (const std::string& line : lines) {
    const auto numbered = SplitNumbered(line);
    if (numbered) ids.push_back(numbered->first);
    if (!numbered && !line.empty()) ++others;
  }
  if (ids.size() <= others) return false;
  const auto [lowest, highest] = std::ranges::minmax(ids);
  if (lowest > 1) return false;
  if (lowest == 0 && others == 0 && highest < 2 * std::ssize(ids)) return true;
  return Invalid(
      "its lines may start with class ids, or with numbers that belong to the names; give "
      "--labels-numbered or --no-labels-numbered");
}

absl::StatusOr<NamesById> FromLines(const std::string& text, Labels::Numbering numbering) {
  std::vector<std::string> lines = absl::StrSplit(absl::StrReplaceAll(text, {{"\t", " "}}), '\n');
  for (size_t i = 0; i < lines.size(); ++i) {
    absl::StripAsciiWhitespace(&lines[i]);
    TD_RETURN_IF_ERROR(InContext(absl::StrCat("line ", i + 1), CheckLabel(lines[i])));
  }
  bool numbered = numbering == Labels::Numbering::kNumbered;
  if (numbering == Labels::Numbering::kDetect) {
    TD_ASSIGN_OR_RETURN(numbered, IsNumbered(lines));
  }
  NamesById names;
  for (int32_t i = 0; i < std::ssize(lines); ++i) {
    if (lines[i].empty() || (numbered && lines[i].starts_with('#'))) continue;
    const auto entry = numbered ? SplitNumbered(lines[i]) : std::pair(i, lines[i]);
    if (!entry)
      return Invalid("line ", i + 1, ": expected a class id and a name, got ", Quoted(lines[i]));
    TD_RETURN_IF_ERROR(
        InContext(absl::StrCat("line ", i + 1), AddName(entry->first, entry->second, names)));
  }
  return names;
}

// The members that hold the names in Ultralytics' data.yaml, transformers' config.json and COCO's
// annotations.
constexpr const char* kNameKeys[] = {"names",  "id2label",   "categories",
                                     "labels", "label_list", "classes"};

std::optional<std::string> ScalarText(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  return value.is_number_integer() ? std::optional(value.dump()) : std::nullopt;
}

// A list of names, or of objects with an id and a name; or a map from ids to names, or from names
// to ids.
absl::StatusOr<NamesById> NamesInStructure(const Json& all) {
  const auto* key = std::ranges::find_if(
      kNameKeys, [&](const char* one) { return all.contains(one) && all[one].is_structured(); });
  const Json& held = key != std::end(kNameKeys) ? all[*key] : all;
  absl::Status wrong = Invalid(
      "expected a list of names or a map from class ids to names, alone or under a key such as "
      "names or id2label");
  if (!held.is_structured()) return wrong;
  NamesById names;
  for (const auto& [place, value] : held.items()) {
    const bool is_record = value.contains("id") && value.contains("name");
    std::optional<std::string> id = is_record ? ScalarText(value["id"]) : place;
    std::optional<std::string> name = ScalarText(is_record ? value["name"] : value);
    if (!id || !name) return wrong;
    if (!ClassIdIn(*id)) std::swap(id, name);
    if (!ClassIdIn(*id)) return wrong;
    TD_RETURN_IF_ERROR(AddName(*ClassIdIn(*id), *name, names));
  }
  return names;
}

absl::StatusOr<NamesById> ParseLabels(const std::string& path, const std::string& text,
                                      Labels::Numbering numbering) {
  const bool is_yaml = HasExtension(path, ".yaml") || HasExtension(path, ".yml");
  if (!is_yaml && !HasExtension(path, ".json")) return FromLines(text, numbering);
  TD_ASSIGN_OR_RETURN(const Json structure, is_yaml ? ParseYaml(text) : ParseJson(text));
  return NamesInStructure(structure);
}

}  // namespace

absl::StatusOr<Labels> Labels::FromStructure(const Json& structure) {
  Labels labels;
  TD_ASSIGN_OR_RETURN(labels.names_, NamesInStructure(structure));
  return labels;
}

absl::StatusOr<Labels> Labels::Read(const std::string& path, Numbering numbering) {
  Labels labels;
  std::error_code error;
  if ((path == "coco" || path == "coco91") && !std::filesystem::is_regular_file(path, error)) {
    labels.names_ = CocoNames(path == "coco91");
    return labels;
  }
  TD_ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  TD_ASSIGN_OR_RETURN(labels.names_,
                      InContext(Quoted(path), ParseLabels(path, PlainText(file), numbering)));
  return labels;
}

}  // namespace tensord::formats
