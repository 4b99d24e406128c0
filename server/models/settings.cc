#include "tensord/server/models/settings.h"

#include <filesystem>

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "tensord/formats/file.h"
#include "tensord/formats/yaml.h"
#include "tensord/proto/convert.h"

namespace tensord::server {
namespace {

using formats::Json;
using formats::Labels;

// `value` is a list or map of names, or what --labels takes. A path is relative to `folder`.
absl::StatusOr<Labels> LabelsOfSetting(const Json& value, const std::filesystem::path& folder) {
  if (!value.is_string()) return Labels::FromStructure(value);
  const std::string name = value.get<std::string>();
  return Labels::Read(name == "coco" || name == "coco91" ? name : (folder / name).string());
}

absl::StatusOr<std::string> TextOfSetting(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_array() && std::ranges::all_of(value, &Json::is_string)) {
    return absl::StrJoin(value.get<std::vector<std::string>>(), ",");
  }
  return Invalid("expected a value or a list of values");
}

absl::StatusOr<Settings> ReadOperatorSettings(const std::string& path) {
  TD_ASSIGN_OR_RETURN(const std::string file, formats::ReadFile(path));
  const std::string text = formats::PlainText(file);
  if (!IsUtf8(text) || text.find('\0') != std::string::npos) {
    return Invalid("expected UTF-8 text; save the file as UTF-8");
  }
  TD_ASSIGN_OR_RETURN(const Json all, formats::ParseYaml(text));
  if (!all.is_object() && !all.is_null()) return Invalid("expected lines such as 'size: 640x640'");
  Settings settings;
  for (const auto& [key, value] : all.items()) {
    const std::string name = absl::StrReplaceAll(key, {{"-", "_"}});
    if (name == "labels") {
      TD_ASSIGN_OR_RETURN(
          settings.labels,
          InContext(name, LabelsOfSetting(value, std::filesystem::path(path).parent_path())));
    } else if (settings.values.contains(name)) {
      return Invalid(Quoted(name), ": expected it once, got it twice");
    } else {
      TD_ASSIGN_OR_RETURN(settings.values[name], InContext(Quoted(key), TextOfSetting(value)));
    }
  }
  return settings;
}

absl::StatusOr<Settings> OwnSettings(const std::string& model_path,
                                     const engine::NetworkDescription& network) {
  TD_ASSIGN_OR_RETURN(Settings settings, InContext("its metadata", UltralyticsSettings(network)));
  if (!settings.values.empty()) return settings;
  return TransformersSettings(model_path, network);
}

}  // namespace

std::string SettingsPathOf(const std::string& model_path) {
  return std::filesystem::path(model_path).replace_extension(".tensord.yaml");
}

absl::StatusOr<Settings> ReadSettings(const std::string& model_path,
                                      const engine::NetworkDescription& network) {
  const std::string path = SettingsPathOf(model_path);
  Settings given;
  std::error_code error;
  if (std::filesystem::exists(std::filesystem::symlink_status(path, error))) {
    TD_ASSIGN_OR_RETURN(given, InContext(Quoted(path), ReadOperatorSettings(path)));
  }
  // A file that names the head describes the whole model, so no default is left from another head.
  if (given.values.contains("head")) return given;
  absl::StatusOr<Settings> own = OwnSettings(model_path, network);
  if (!own.ok()) {
    return Invalid(own.status().message(), "; describe the model in ", Quoted(path), " instead");
  }
  if (given.values.contains("size")) {
    own->values.erase("short_side");
    own->values.erase("long_side");
  }
  given.values.merge(own->values);
  if (given.labels.names().empty()) given.labels = std::move(own->labels);
  return given;
}

}  // namespace tensord::server
