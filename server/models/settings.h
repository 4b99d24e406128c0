// What is known of a model beside its graph. It comes from the model's metadata, from the files of
// a transformers folder, and from the operator's own file, which has the last word.
#pragma once

#include "tensord/engine/models/network.h"
#include "tensord/formats/labels.h"

namespace tensord::server {

struct Settings {
  // Names and values as they are written in the operator's file. Lists are separated by commas.
  std::map<std::string, std::string> values;
  formats::Labels labels;
};

// Each of these returns empty settings for a model that did not come from its library.
absl::StatusOr<Settings> UltralyticsSettings(const engine::NetworkDescription& network);
absl::StatusOr<Settings> TransformersSettings(const std::string& model_path,
                                              const engine::NetworkDescription& network);

// For model.onnx, it is model.tensord.yaml.
std::string SettingsPathOf(const std::string& model_path);

absl::StatusOr<Settings> ReadSettings(const std::string& model_path,
                                      const engine::NetworkDescription& network);

}  // namespace tensord::server
