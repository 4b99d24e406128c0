#include "tensord/formats/model_report.h"

#include "tensord/proto/op_text.h"

namespace tensord::formats {

std::string HeadOf(const v1::ModelInfo& model) {
  const auto* head = v1::Head_descriptor()->FindValueByNumber(model.detect().head());
  return model.has_detect() && head != nullptr ? ChoiceName(*head) : "none";
}

Json JsonOfModel(const v1::ModelInfo& model) {
  const auto listed = [](const auto& tensors) {
    Json list = Json::array();
    for (const v1::ModelTensor& tensor : tensors) list.push_back(JsonOfTensor(tensor));
    return list;
  };
  Json json = {{"name", model.name()}};
  if (!model.error().empty()) json["error"] = model.error();
  if (model.runtime().empty()) return json;
  Json labels = Json::object();
  for (const auto& [id, name] : std::map(model.labels().begin(), model.labels().end())) {
    labels[absl::StrCat(id)] = name;
  }
  json.update({{"head", HeadOf(model)},
               {"inputs", listed(model.inputs())},
               {"outputs", listed(model.outputs())},
               {"labels", labels},
               {"runtime", model.runtime()},
               {"cpu_nodes", model.cpu_nodes()},
               {"memory_bytes", model.memory_bytes()}});
  if (const v1::Threshold& least = model.detect().score_threshold(); least.has_value()) {
    json["score_threshold"] = least.value();
  }
  return json;
}

}  // namespace tensord::formats
