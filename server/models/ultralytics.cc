// The metadata that the exporters of Ultralytics and of YOLOv5 put in a model.
#include <absl/strings/match.h>

#include "tensord/core/nearest.h"
#include "tensord/formats/yaml.h"
#include "tensord/server/models/settings.h"

namespace tensord::server {
namespace {

class Metadata {
 public:
  explicit Metadata(const engine::NetworkDescription& network) : entries_(network.metadata) {}

  bool Has(const std::string& key) const { return entries_.contains(key); }
  std::string Text(const std::string& key) const { return Has(key) ? entries_.at(key) : ""; }
  // Null if there is no such entry.
  absl::StatusOr<formats::Json> Literal(const std::string& key) const {
    return InContext(key, formats::ParsePythonLiteral(Text(key)));
  }

  absl::StatusOr<std::array<std::string, 2>> Pair(const std::string& key) const {
    TD_ASSIGN_OR_RETURN(const formats::Json pair, Literal(key));
    if (!pair.is_array() || pair.size() != 2 || !pair[0].is_string() || !pair[1].is_string()) {
      return Invalid(key, ": expected two numbers, got ", Quoted(Text(key)));
    }
    return pair.get<std::array<std::string, 2>>();
  }

 private:
  const std::map<std::string, std::string>& entries_;
};

using SettingValues = std::map<std::string, std::string>;

// For a model that ends in a list of detections.
SettingValues FinishedHead(const std::string& task, bool is_rt_detr) {
  SettingValues values = {{"head", "yolo-end2end"}};
  if (is_rt_detr) {
    values.insert({{"resize", "stretch"},
                   {"box_coding", "cxcywh"},
                   {"box_units", "fractions"},
                   {"clip", "false"}});
  } else if (task == "obb") {
    values.insert(
        {{"parts", "box,score,class,angle"}, {"box_coding", "cxcywh"}, {"clip", "false"}});
  }
  return values;
}

absl::StatusOr<SettingValues> HeadOfTask(const Metadata& metadata, size_t classes) {
  const SettingValues heads = {
      {"detect", "yolov8"}, {"segment", "yolo-seg"}, {"pose", "yolo-pose"}, {"obb", "yolo-obb"}};
  const std::string task = metadata.Text("task");
  if (!heads.contains(task)) {
    return Invalid("task: expected detect, segment, pose or obb, got ", Quoted(task));
  }
  TD_ASSIGN_OR_RETURN(const formats::Json arguments, metadata.Literal("args"));
  const bool holds_nms = arguments.contains("nms") && arguments["nms"] == "True";
  const bool is_rt_detr = absl::StrContains(metadata.Text("head"), "RTDETR") ||
                          absl::StrContains(LettersOf(metadata.Text("description")), "rtdetr");
  SettingValues values = {{"head", heads.at(task)}, {"num_classes", absl::StrCat(classes)}};
  if (holds_nms || is_rt_detr || metadata.Text("end2end") == "True") {
    values = FinishedHead(task, is_rt_detr);
  } else if (task == "obb") {
    values.insert({{"overlap", "probiou"}, {"suppression", "fast"}});
  }
  if (task == "pose") {
    TD_ASSIGN_OR_RETURN(const auto keypoints, metadata.Pair("kpt_shape"));
    values["keypoint_values"] = keypoints[1];
  }
  TD_ASSIGN_OR_RETURN(const auto size, metadata.Pair("imgsz"));
  values.insert({{"size", absl::StrCat(size[1], "x", size[0])}, {"resize", "letterbox-per-axis"}});
  return values;
}

}  // namespace

absl::StatusOr<Settings> UltralyticsSettings(const engine::NetworkDescription& network) {
  const Metadata metadata(network);
  Settings settings;
  if (!metadata.Has("names") || !metadata.Has("stride") || network.outputs.empty()) return settings;
  TD_ASSIGN_OR_RETURN(const formats::Json names, metadata.Literal("names"));
  TD_ASSIGN_OR_RETURN(settings.labels, InContext("names", formats::Labels::FromStructure(names)));
  bool has_protos = metadata.Text("task") == "segment";
  if (metadata.Has("task")) {
    TD_ASSIGN_OR_RETURN(settings.values, HeadOfTask(metadata, names.size()));
  } else {
    // YOLOv5 writes no task. Only its models for segmentation have an output of this name.
    has_protos = network.outputs.size() == 2 && network.outputs[1].name == "output1";
    settings.values = {{"head", has_protos ? "yolov5-seg" : "yolov5"},
                       {"num_classes", absl::StrCat(names.size())},
                       {"resize", "letterbox"}};
  }
  settings.values.insert(
      {{"predictions", network.outputs[0].name}, {"fill", "114"}, {"deviation", "255"}});
  if (has_protos) settings.values["protos"] = network.outputs.back().name;
  return settings;
}

}  // namespace tensord::server
