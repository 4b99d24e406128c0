#include "tensord/server/api/inference/infer.h"

#include <absl/strings/str_join.h>

#include "tensord/core/nearest.h"
#include "tensord/proto/op_text.h"
#include "tensord/server/api/inference/tensors.h"
#include "tensord/server/api/inference/tracked_head.h"
#include "tensord/server/api/jobs.h"
#include "tensord/server/api/responses.h"

namespace tensord::server {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using Request = inference::ModelInferRequest;

constexpr size_t kLongestParameter = 1 << 20;
// Limits the work of telling options from inputs, which reads the whole program for each parameter.
constexpr size_t kMostParametersWithOptions = 256;

// A request in the executor's terms. Its parts point into each other.
class Translation {
 public:
  explicit Translation(const Model& model) : model_(model) {}

  absl::Status Plan(Runtime& runtime, const Caller& caller, const Request& request) {
    TD_ASSIGN_OR_RETURN(*run_.mutable_inputs(), ReadInputs(request));
    TD_RETURN_IF_ERROR(ReadOutputs(request));
    if (model_.kind == Model::Kind::kProgram) {
      TD_RETURN_IF_ERROR(InvokeProgram(runtime.registry, request.parameters(), caller));
    } else {
      TD_RETURN_IF_ERROR(InvokeOp(request.parameters()));
    }
    engine::RequestContext context = ContextOf(runtime, caller);
    context.windows = &run_.windows();
    program_.answer_copies = 2;  // Protobuf copies the entries of a list of bytes.
    TD_RETURN_IF_ERROR(
        PlanOnStore(runtime.store, invocation_.scope, context, invocation_.steps, program_));
    return ChooseOutputs();
  }

  engine::Program& program() { return program_; }
  const std::optional<v1::Tracking>& tracking() const { return tracking_; }

  void Respond(engine::Outcome& outcome, const Request& request,
               inference::ModelInferResponse& response) {
    if (!outcome.warnings.empty()) {
      (*response.mutable_parameters())["warnings"].set_string_param(
          absl::StrJoin(outcome.warnings, "\n"));
    }
    for (const std::string& name : outputs_) {
      const std::string inner = model_.InnerOutput(name);
      auto& output = *response.add_outputs();
      std::string& data = *response.add_raw_output_contents();
      TensorSpec spec;
      for (engine::Fetched& fetched : outcome.fetched) {
        if (fetched.name != inner) continue;
        spec = fetched.tensor.spec;
        data = std::move(fetched.tensor.bytes);
      }
      for (const engine::NamedSpec& written : outcome.written) {
        if (written.name != inner) continue;
        spec = written.spec;
        *output.mutable_parameters() = request.outputs(response.outputs_size() - 1).parameters();
        (*output.mutable_parameters())["shared_memory_byte_size"].set_int64_param(spec.bytes());
      }
      const Shape shape = WireShape(spec);
      output.set_name(name);
      output.set_datatype(DatatypeOf(spec.dtype()));
      output.mutable_shape()->Add(shape.begin(), shape.end());
    }
  }

 private:
  bool IsWanted(const std::string& name) const {
    return outputs_.empty() || std::ranges::find(outputs_, name) != outputs_.end();
  }

  absl::Status ReadOutputs(const Request& request) {
    for (const auto& output : request.outputs()) {
      absl::StatusOr<std::optional<v1::Window>> window = WindowOf(output.parameters());
      if (!outputs_.empty() && IsWanted(output.name())) {
        window = Invalid("expected it once, got it twice");
      }
      if (!window.ok()) {
        return InContext(absl::StrCat("the output ", Quoted(output.name())), window.status());
      }
      if (*window) (*run_.mutable_windows())[model_.InnerOutput(output.name())] = **window;
      outputs_.push_back(output.name());
    }
    return absl::OkStatus();
  }

  // A parameter in the place of an input is a number, or else the name of a stored tensor.
  absl::Status AddInput(const std::string& name, const inference::InferParameter& parameter) {
    if (run_.inputs().contains(name)) {
      return Invalid("expected ", Quoted(name), " as an input or a parameter, got both");
    }
    v1::Operand& operand = (*run_.mutable_inputs())[name];
    const std::string text = TextOf(parameter);
    if (parameter.has_bool_param()) {
      operand.set_integer(parameter.bool_param() ? 1 : 0);
    } else if (!ParseNumber(text, operand)) {
      operand.set_name(text);
    }
    return absl::OkStatus();
  }

  absl::Status InvokeProgram(const Registry& registry, const Parameters& parameters,
                             const Caller& caller) {
    for (const auto& [name, parameter] : parameters) {
      if (IsReserved(name)) continue;
      if (parameters.size() <= kMostParametersWithOptions &&
          registry.NamesOption(model_.name, name)) {
        (*run_.mutable_options())[name] = TextOf(parameter);
      } else {
        TD_RETURN_IF_ERROR(AddInput(name, parameter));
      }
    }
    run_.set_program_name(model_.name);
    TD_ASSIGN_OR_RETURN(invocation_, registry.Prepare(run_, caller.origin, caller.message));
    for (engine::Step& step : invocation_.steps) {
      for (engine::Destination& output : step.outputs) {
        if (output.fetch) offered_.push_back(output.name);
        output.fetch &= IsWanted(output.name);
      }
    }
    return absl::OkStatus();
  }

  // Null if the op has no such field. The model's name already gives the kind of head, so the name
  // "head" means the head's tensor.
  const FieldDescriptor* FieldOf(const Message& op, const std::string& name) const {
    const bool is_head = model_.kind == Model::Kind::kHead && name == "head";
    return op.GetDescriptor()->FindFieldByName(is_head ? "predictions" : name);
  }

  absl::Status FillOp(const Parameters& parameters, Message& op) {
    for (const auto& [name, parameter] : parameters) {
      if (IsReserved(name)) continue;
      if (model_.kind == Model::Kind::kHead && IsTrackingOption(name)) {
        if (!run_.windows().empty())
          return Invalid("outputs: expected none in shared memory with a camera");
        if (!tracking_) tracking_.emplace();
        TD_RETURN_IF_ERROR(SetTrackingOption(name, TextOf(parameter), *tracking_));
        continue;
      }
      const FieldDescriptor* field = FieldOf(op, name);
      if (field == nullptr) {
        return Invalid("parameters: expected options of ", model_.name, ", got ", Quoted(name),
                       DidYouMean(name, FieldNames(*op.GetDescriptor())));
      }
      TD_RETURN_IF_ERROR(InContext(name, Holds<v1::Operand>(*field)
                                             ? AddInput(name, parameter)
                                             : ParseAttribute(TextOf(parameter), field, op)));
    }
    std::map<std::string, v1::Operand*> in_order;
    for (auto& [name, operand] : *run_.mutable_inputs()) in_order[name] = &operand;
    for (const auto& [name, operand] : in_order) {
      TD_ASSIGN_OR_RETURN(const FieldDescriptor* field, OperandFor(op, name));
      static_cast<v1::Operand&>(NextMessage(field, op)) = std::move(*operand);
    }
    return absl::OkStatus();
  }

  // The levels of a head after its first are "head.1", "head.2" and so on, which must come in
  // order.
  absl::StatusOr<const FieldDescriptor*> OperandFor(const Message& op,
                                                    const std::string& name) const {
    const size_t dot = name.find('.');
    const FieldDescriptor* field = FieldOf(op, name.substr(0, dot));
    if (field != nullptr && dot != std::string::npos) {
      field = FurtherLevelsOf(*field);
      if (field != nullptr &&
          name.substr(dot + 1) == absl::StrCat(op.GetReflection()->FieldSize(op, field) + 1))
        return field;
    } else if (field != nullptr && Holds<v1::Operand>(*field) && !field->is_repeated() &&
               name != "predictions") {
      return field;
    }
    std::vector<std::string> known = FieldNames(*op.GetDescriptor());
    std::erase_if(known, [&](const std::string& one) {
      return one == "predictions" || !Holds<v1::Operand>(*FieldOf(op, one));
    });
    return Invalid("inputs: expected those of ", model_.name, ", which are ",
                   absl::StrJoin(known, ", "), ", got ", Quoted(name));
  }

  absl::Status InvokeOp(const Parameters& parameters) {
    if (model_.kind == Model::Kind::kHead) {
      v1::DetectOp& detect = *op_.mutable_detect();
      detect.set_head(model_.head);
      TD_RETURN_IF_ERROR(FillOp(parameters, detect));
      if (!detect.has_predictions()) return Invalid("inputs: expected 'head', got none");
      invocation_.steps.push_back({.op = &detect, .all = engine::Destination{.fetch = true}});
      return absl::OkStatus();
    }
    TD_RETURN_IF_ERROR(FillOp(parameters, *op_.mutable_nms()));
    offered_ = {"indices", "counts", "invalid", "truncated", "scores", "classes", "boxes"};
    if (op_.nms().box_format() == v1::BOX_FORMAT_CXCYWHA) offered_.emplace_back("rotated_boxes");
    engine::Step& step = invocation_.steps.emplace_back(engine::Step{&op_.nms()});
    for (const std::string& name : offered_) {
      step.outputs.push_back(IsWanted(name) ? engine::Destination{name, false, true}
                                            : engine::Destination{});
    }
    return absl::OkStatus();
  }

  // Checks the requested outputs before the run, since the run may store tensors.
  absl::Status ChooseOutputs() {
    for (const engine::Output& output : program_.outputs) {
      if (model_.kind == Model::Kind::kHead && output.destination.fetch) {
        offered_.push_back(model_.OuterOutput(output.destination.name));
      }
    }
    if (tracking_) offered_.insert(offered_.end(), kTrackOutputs.begin(), kTrackOutputs.end());
    for (const std::string& name : outputs_) {
      if (std::ranges::find(offered_, name) != offered_.end()) continue;
      return Invalid("outputs: expected some of ", absl::StrJoin(offered_, ", "), ", got ",
                     Quoted(name));
    }
    if (!outputs_.empty()) return absl::OkStatus();
    for (const std::string& name : offered_) {
      if (std::ranges::find(outputs_, name) == outputs_.end()) outputs_.push_back(name);
    }
    return absl::OkStatus();
  }

  const Model& model_;
  v1::RunRequest run_;
  v1::Op op_;
  std::optional<v1::Tracking> tracking_;
  engine::Invocation invocation_;
  engine::Program program_;
  std::vector<std::string> offered_;  // Both lists use the model's names for the outputs.
  std::vector<std::string> outputs_;
};

}  // namespace

bool IsReserved(const std::string& name) {
  return name.starts_with("triton_") || name.starts_with("sequence_") || name == "priority" ||
         name == "timeout" || name == "headers" || name == "binary_data_output";
}

absl::Status CheckSizes(const Request& request) {
  if (int64_t{request.inputs_size()} + request.outputs_size() + std::ssize(request.parameters()) >
      engine::kMaxOperands) {
    return Invalid("expected at most ", engine::kMaxOperands, " inputs, outputs and parameters");
  }
  for (const auto& [name, parameter] : request.parameters()) {
    if (parameter.string_param().size() <= kLongestParameter) continue;
    return Invalid("the parameter ", Quoted(name), ": expected at most ",
                   BytesText(kLongestParameter), ", got ", parameter.string_param().size(),
                   " bytes");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::chrono::nanoseconds> TimeoutOf(const Parameters& parameters) {
  const auto found = parameters.find("timeout");
  if (found == parameters.end()) return std::chrono::nanoseconds(0);
  const std::string text = TextOf(found->second);
  uint64_t microseconds = 0;
  if (!absl::SimpleAtoi(text, &microseconds)) {
    return Invalid("timeout: expected a count of microseconds, got ", Quoted(text));
  }
  return std::chrono::microseconds(std::min<uint64_t>(microseconds, INT64_MAX / 1000));
}

absl::StatusOr<engine::Outcome> Infer(Runtime& runtime, Metrics& metrics, const Model& model,
                                      const Caller& caller, const Request& request,
                                      inference::ModelInferResponse& response) {
  TD_RETURN_IF_ERROR(CheckSizes(request));
  TD_ASSIGN_OR_RETURN(const auto timeout, TimeoutOf(request.parameters()));
  Caller hurried = caller;
  hurried.interrupt = WithTimeout(caller.interrupt, timeout);
  Translation translation(model);
  TD_RETURN_IF_ERROR(translation.Plan(runtime, caller, request));
  if (caller.origin.stateless && translation.program().stores()) return RefuseStateless();
  std::optional<RequestFrames> frames;
  if (const auto& tracking = translation.tracking()) {
    TD_RETURN_IF_ERROR(HoldImages(translation.program()));
    TD_RETURN_IF_ERROR(
        frames.emplace(runtime, metrics, hurried).Join(*tracking, ImagesOf(translation.program())));
  }
  TD_ASSIGN_OR_RETURN(engine::Outcome outcome,
                      runtime.batcher.Run(translation.program(), hurried.interrupt));
  if (frames) TD_RETURN_IF_ERROR(AddTrackOutputs(*frames, outcome));
  translation.Respond(outcome, request, response);
  return outcome;
}

}  // namespace tensord::server
