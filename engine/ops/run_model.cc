#include "tensord/engine/exec/stopwatch.h"
#include "tensord/engine/ops/op.h"

namespace tensord::engine {
namespace {

absl::Status CheckModelInput(const Port& port, const TensorSpec& spec, const TensorSpec& first) {
  const std::string context = absl::StrCat("the model's input ", Quoted(port.name));
  if (!port.Accepts(spec)) {
    return Invalid(context, ": expected ", DTypeName(port.dtype), " ", ShapeText(port.shape),
                   ", got ", spec.ToString());
  }
  if (spec.dim(0) == first.dim(0)) return absl::OkStatus();
  return Invalid(context, ": expected the first input's batch of ", first.dim(0), ", got ",
                 spec.dim(0));
}

}  // namespace

absl::StatusOr<Kernel> Bind(const v1::RunModelOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const Network* network, binder.FindNetwork(op.model()));
  const Network::Facts& facts = network->facts();
  if (op.inputs_size() != std::ssize(facts.inputs)) {
    return Invalid("inputs: expected the model's ", facts.inputs.size(), ", got ",
                   op.inputs_size());
  }
  std::vector<const TensorView*> inputs;
  for (int i = 0; i < op.inputs_size(); ++i) {
    TD_ASSIGN_OR_RETURN(inputs.emplace_back(),
                        binder.Input("inputs", op.inputs(i), {.number_as = facts.inputs[i].dtype}));
    TD_RETURN_IF_ERROR(CheckModelInput(facts.inputs[i], inputs[i]->spec, inputs[0]->spec));
  }
  const int64_t batch = inputs[0]->spec.dim(0);
  std::vector<const TensorView*> outputs;
  for (const Port& port : facts.outputs) {
    Shape shape = port.shape;
    shape[0] = batch;
    TD_ASSIGN_OR_RETURN(outputs.emplace_back(),
                        binder.Output({port.name.c_str(), port.dtype, std::move(shape)}));
  }
  binder.AddWork({.measured = facts.nanoseconds_per_item * static_cast<double>(batch)});
  binder.DeclareWaits();
  binder.AllowBatching({.items = {inputs.begin(), inputs.end()}, .even_if_large = true});
  return [network, inputs, outputs, times = &binder.stage_times()](kernels::Context& context) {
    TD_RETURN_IF_ERROR(context.FinishPhase());
    Stopwatch stopwatch;
    TD_RETURN_IF_ERROR(network->Run(context, inputs, outputs));
    times->model += stopwatch.Lap();
    return absl::OkStatus();
  };
}

}  // namespace tensord::engine
