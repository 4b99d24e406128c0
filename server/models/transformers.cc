// The two files that transformers saves with a model: config.json and preprocessor_config.json.
#include <filesystem>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "tensord/formats/file.h"
#include "tensord/server/models/settings.h"

namespace tensord::server {
namespace {

namespace fs = std::filesystem;

struct Family {
  const char* model_type;
  const char* head;
  const char* max_detections;  // Null for as many as the model has queries.
  bool normalizes;             // Unless its preprocessor's file says otherwise.
};

constexpr Family kFamilies[] = {{"detr", "detr", "none", true},
                                {"table-transformer", "detr", "none", true},
                                {"conditional_detr", "detr-sigmoid", "100", true},
                                {"deformable_detr", "detr-sigmoid", "100", true},
                                {"rt_detr", "detr-sigmoid", nullptr, false},
                                {"rt_detr_v2", "detr-sigmoid", nullptr, false},
                                {"d_fine", "detr-sigmoid", nullptr, false}};

// transformers writes null for what is not set.
template <typename T>
T MemberOr(const formats::Json& object, const char* key, const T& otherwise) {
  return object.contains(key) && !object[key].is_null() ? object[key].get<T>() : otherwise;
}

absl::Status AddHead(const formats::Json& config, const Family*& family, Settings& settings) {
  const auto type = MemberOr<std::string>(config, "model_type", "");
  family = std::ranges::find(kFamilies, type, &Family::model_type);
  if (family == std::end(kFamilies)) {
    const auto name = [](std::string* text, const Family& one) { *text += one.model_type; };
    return Invalid("model_type: expected one of ", absl::StrJoin(kFamilies, ", ", name), ", got ",
                   Quoted(type));
  }
  const std::string queries = absl::StrCat(MemberOr(config, "num_queries", 300));
  settings.values = {
      {"head", family->head},
      {"predictions", "logits"},
      {"boxes", "pred_boxes"},
      {"max_detections", family->max_detections != nullptr ? family->max_detections : queries}};
  if (!config.contains("id2label")) return absl::OkStatus();
  TD_ASSIGN_OR_RETURN(settings.labels,
                      InContext("id2label", formats::Labels::FromStructure(config["id2label"])));
  return absl::OkStatus();
}

absl::Status AddSize(const formats::Json& preprocessor, Settings& settings) {
  const formats::Json size = MemberOr(preprocessor, "size", formats::Json());
  auto& values = settings.values;
  if (size.is_number() || (size.contains("shortest_edge") && size.contains("longest_edge"))) {
    values["short_side"] = (size.is_number() ? size : size["shortest_edge"]).dump();
    values["long_side"] =
        absl::StrCat(MemberOr(size, "longest_edge", MemberOr(preprocessor, "max_size", 1333)));
  } else if (size.contains("height") && size.contains("width")) {
    values["size"] = absl::StrCat(size["width"].dump(), "x", size["height"].dump());
  } else {
    return Invalid("size: expected a height and width, or a shortest and longest edge");
  }
  return absl::OkStatus();
}

absl::Status AddPreprocessing(const formats::Json& preprocessor, const Family& family,
                              Settings& settings) {
  constexpr int kBilinear = 2;
  if (!MemberOr(preprocessor, "do_resize", true) ||
      MemberOr(preprocessor, "resample", kBilinear) != kBilinear ||
      !MemberOr(preprocessor, "pad_size", formats::Json()).is_null()) {
    return Invalid("expected a bilinear resize without a pad_size");
  }
  TD_RETURN_IF_ERROR(AddSize(preprocessor, settings));
  const double scale = MemberOr(preprocessor, "do_rescale", true)
                           ? MemberOr(preprocessor, "rescale_factor", 1.0 / 255)
                           : 1;
  const auto in_pixels = [&](const char* key, const std::vector<double>& usual, double unchanged) {
    const std::vector<double> values = MemberOr(preprocessor, "do_normalize", family.normalizes)
                                           ? MemberOr(preprocessor, key, usual)
                                           : std::vector{unchanged};
    return absl::StrJoin(values, ",", [&](std::string* text, double value) {
      absl::StrAppendFormat(text, "%.7g", value / scale);
    });
  };
  settings.values.insert({{"resize", "stretch"},
                          {"filter", "pillow-bilinear"},
                          {"mean", in_pixels("image_mean", {0.485, 0.456, 0.406}, 0)},
                          {"deviation", in_pixels("image_std", {0.229, 0.224, 0.225}, 1)}});
  return absl::OkStatus();
}

absl::Status ReadJsonFile(const fs::path& path,
                          absl::FunctionRef<absl::Status(const formats::Json&)> use) {
  TD_ASSIGN_OR_RETURN(const std::string file, formats::ReadFile(path));
  const absl::StatusOr<formats::Json> json = formats::ParseJson(formats::PlainText(file));
  try {
    return InContext(Quoted(path.string()), json.ok() ? use(*json) : json.status());
  } catch (const formats::Json::exception& error) {
    return Invalid(Quoted(path.string()), ": a value has the wrong type: ", error.what());
  }
}

}  // namespace

absl::StatusOr<Settings> TransformersSettings(const std::string& model_path,
                                              const engine::NetworkDescription& network) {
  const auto has = [](const std::vector<engine::Port>& ports, const char* name) {
    return std::ranges::count(ports, name, &engine::Port::name) > 0;
  };
  std::error_code error;
  fs::path folder = fs::absolute(model_path, error).parent_path();
  // Repositories of exported models keep them in a folder of this name.
  if (folder.filename() == "onnx" && !fs::exists(folder / "config.json", error)) {
    folder = folder.parent_path();
  }
  Settings settings;
  if (!has(network.inputs, "pixel_values") || !has(network.outputs, "pred_boxes") ||
      !fs::exists(folder / "config.json", error)) {
    return settings;
  }
  const Family* family = nullptr;
  TD_RETURN_IF_ERROR(ReadJsonFile(folder / "config.json", [&](const formats::Json& config) {
    return AddHead(config, family, settings);
  }));
  TD_RETURN_IF_ERROR(ReadJsonFile(
      folder / "preprocessor_config.json",
      [&](const formats::Json& file) { return AddPreprocessing(file, *family, settings); }));
  if (has(network.inputs, "pixel_mask")) settings.values["mask_input"] = "pixel_mask";
  return settings;
}

}  // namespace tensord::server
