#include <iostream>

#include <absl/strings/str_join.h>

#include "tensord/cli/command.h"
#include "tensord/formats/model_report.h"

namespace tensord::cli {
namespace {

using ModelTensors = google::protobuf::RepeatedPtrField<v1::ModelTensor>;

std::string TextOfModel(const v1::ModelInfo& model) {
  const auto listed = [](const ModelTensors& tensors) {
    return absl::StrJoin(tensors, ", ", [](std::string* text, const v1::ModelTensor& tensor) {
      absl::StrAppend(text, Quoted(tensor.name()), " ",
                      DTypeName(static_cast<DType>(tensor.dtype())), " ",
                      ShapeText({tensor.shape().begin(), tensor.shape().end()}));
    });
  };
  std::string text = model.name() + "\n";
  if (!model.runtime().empty()) {
    absl::StrAppend(&text, "  ", listed(model.inputs()), " -> ", listed(model.outputs()), "\n");
    absl::StrAppend(&text, "  head ", formats::HeadOf(model), ", ", model.labels_size(),
                    " labels, ", BytesText(model.memory_bytes()), " on ", model.runtime(), "\n");
  }
  if (!model.cpu_nodes().empty()) {
    absl::StrAppend(&text, "  ", model.cpu_nodes_size(), " nodes run on the CPU\n");
  }
  if (!model.error().empty()) absl::StrAppend(&text, "  error: ", model.error(), "\n");
  return text;
}

class Models final : public Command {
 public:
  explicit Models(CLI::App& parent) : Command(parent, "models", "List the server's models") {
    app().add_flag("--reload", reload_, "First have the server load their files again");
    app().add_flag("--json", json_, "Print JSON");
  }

  absl::Status Run(const Remote& remote) override {
    TD_ASSIGN_OR_RETURN(const auto models, reload_ ? remote.client.ReloadModels(remote.options)
                                                   : remote.client.ListModels(remote.options));
    formats::Json listed = formats::Json::array();
    absl::Status status;
    for (const v1::ModelInfo& model : models) {
      listed.push_back(formats::JsonOfModel(model));
      if (!json_) std::cout << TextOfModel(model);
      if (reload_ && !model.error().empty())
        status.Update(absl::FailedPreconditionError(model.error()));
    }
    if (json_) std::cout << formats::Json{{"models", listed}}.dump() << "\n";
    return status;
  }

 private:
  bool reload_ = false;
  bool json_ = false;
};

}  // namespace

void AddModelsCommand(CLI::App& app, Commands& commands) {
  commands.push_back(std::make_unique<Models>(app));
}

}  // namespace tensord::cli
