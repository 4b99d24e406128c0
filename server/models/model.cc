#include "tensord/server/models/model.h"

#include <unistd.h>

#include "tensord/engine/ops/detect_options.h"
#include "tensord/formats/file.h"
#include "tensord/server/models/photo_program.h"

namespace tensord::server {
namespace {

absl::Status CheckModelFile(const std::string& path) {
  if (access(path.c_str(), R_OK) != 0) return absl::ErrnoToStatus(errno, "cannot read it");
  for (const char* extension : {".pt", ".pth", ".safetensors", ".engine", ".tflite"}) {
    if (!formats::HasExtension(path, extension)) continue;
    return Invalid("expected an ONNX file, got a ", extension,
                   " file; export the model to ONNX first");
  }
  return absl::OkStatus();
}

void AddPorts(const std::vector<engine::Port>& ports,
              google::protobuf::RepeatedPtrField<v1::ModelTensor>& tensors) {
  for (const engine::Port& port : ports) {
    v1::ModelTensor& tensor = *tensors.Add();
    tensor.set_name(port.name);
    tensor.set_dtype(static_cast<v1::DType>(port.dtype));
    tensor.mutable_shape()->Add(port.shape.begin(), port.shape.end());
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<const ServedModel>> ServedModel::Load(
    const std::string& name, const std::string& path, engine::ModelRuntime& runtime) {
  TD_RETURN_IF_ERROR(CheckModelFile(path));
  TD_ASSIGN_OR_RETURN(const engine::NetworkDescription network, runtime.Describe(path));
  TD_ASSIGN_OR_RETURN(Settings settings, ReadSettings(path, network));
  auto model = std::make_shared<ServedModel>();
  model->name = name;
  TD_ASSIGN_OR_RETURN(model->recipe, MakeRecipe(path, network, settings));
  model->labels = std::move(settings.labels);
  TD_ASSIGN_OR_RETURN(const auto trials, TrialsOf(network, model->recipe));
  TD_ASSIGN_OR_RETURN(model->network, runtime.Load(path, trials));
  if (model->recipe) TD_RETURN_IF_ERROR(PhotoProgram::Check(*model, {model->recipe->detect}));
  return model;
}

v1::ModelInfo ServedModel::Info() const {
  const engine::Network::Facts& facts = network->facts();
  v1::ModelInfo info;
  info.set_name(name);
  AddPorts(facts.inputs, *info.mutable_inputs());
  AddPorts(facts.outputs, *info.mutable_outputs());
  if (recipe) {
    *info.mutable_detect() = recipe->detect;
    if (const auto least = engine::ReadDetectOptions(recipe->detect)->suppress.score_threshold) {
      info.mutable_detect()->mutable_score_threshold()->set_value(*least);
    }
  }
  info.mutable_labels()->insert(labels.names().begin(), labels.names().end());
  info.set_runtime(facts.runtime);
  info.mutable_cpu_nodes()->Add(facts.cpu_nodes.begin(), facts.cpu_nodes.end());
  info.set_memory_bytes(network->memory_bytes());
  return info;
}

}  // namespace tensord::server
