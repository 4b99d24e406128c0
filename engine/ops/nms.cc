#include "tensord/kernels/nms/nms.h"

#include "tensord/engine/ops/attributes.h"
#include "tensord/engine/ops/selection_outputs.h"

namespace tensord::engine {
namespace {

absl::StatusOr<SelectionOutputs> DeclareOutputs(const kernels::NmsPlan& plan,
                                                const kernels::NmsInputs& inputs, Binder& binder) {
  const auto rows = [&](const char* name, DType dtype, int values, bool is_new) {
    Shape shape = {plan.layout.images, plan.rule.max_detections};
    if (values > 1) shape.push_back(values);
    return binder.Output({name, dtype, std::move(shape), OutputSpec::kOptionalRows, !is_new});
  };
  const bool per_class =
      inputs.scores->spec.rank() == 3 && inputs.scores->spec.dim(2) == inputs.boxes->spec.dim(1);
  const bool moved =
      inputs.tile_offsets != nullptr || plan.rule.method == kernels::Suppression::kMerge;
  SelectionOutputs out;
  TD_ASSIGN_OR_RETURN(out.indices, rows("indices", DType::kI32, 1, true));
  TD_RETURN_IF_ERROR(out.DeclareSummary(binder, plan.layout.images));
  TD_ASSIGN_OR_RETURN(out.scores, rows("scores", DType::kF32, 1, per_class || plan.rule.soft()));
  TD_ASSIGN_OR_RETURN(out.classes, rows("classes", DType::kI32, 1, per_class));
  TD_ASSIGN_OR_RETURN(out.boxes, rows("boxes", DType::kF32, 4, moved));
  if (plan.layout.rotated) {
    TD_ASSIGN_OR_RETURN(out.rotated, rows("rotated_boxes", DType::kF32, 5, moved));
  }
  return out;
}

}  // namespace

absl::StatusOr<Kernel> Bind(const v1::NmsOp& op, Binder& binder) {
  kernels::NmsOptions options;
  TD_RETURN_IF_ERROR(ReadEnum("box_format", op.box_format(), options.format));
  TD_RETURN_IF_ERROR(ReadSuppressOptions(op, options.suppress));
  kernels::NmsInputs inputs;
  TD_ASSIGN_OR_RETURN(inputs.boxes, binder.Input("boxes", op.boxes()));
  TD_ASSIGN_OR_RETURN(inputs.scores, binder.Input("scores", op.scores()));
  TD_ASSIGN_OR_RETURN(inputs.classes, binder.OptionalInput("classes", op.classes()));
  TD_ASSIGN_OR_RETURN(inputs.counts, binder.OptionalInput("counts", op.counts(), kIndices));
  TD_ASSIGN_OR_RETURN(inputs.tile_offsets, binder.OptionalInput("tile_offsets", op.tile_offsets()));
  TD_ASSIGN_OR_RETURN(const kernels::NmsPlan plan, kernels::PlanNms(options, inputs));
  TD_ASSIGN_OR_RETURN(const SelectionOutputs out, DeclareOutputs(plan, inputs, binder));
  binder.AddWork(WorkOfSuppression(plan.layout, plan.rule));
  binder.DeclareWaits();
  if (inputs.boxes->spec.rank() == 3 && inputs.tile_offsets == nullptr) {
    binder.AllowBatching({{inputs.boxes, inputs.scores, inputs.classes, inputs.counts}});
  }
  const RowAllocator* allocate = plan.layout.labels > 1 && IsWorthCounting(plan.layout, plan.rule)
                                     ? binder.OfferFewerRows()
                                     : nullptr;
  return [=](kernels::Context& context) -> absl::Status {
    if (allocate == nullptr || !*allocate) return kernels::Nms(context, plan, inputs, out.Data());
    TD_ASSIGN_OR_RETURN(const kernels::NmsPlan fitted, FitToCandidates(context, plan, inputs));
    TD_RETURN_IF_ERROR(out.Allocate(*allocate, fitted.rule.max_detections));
    return kernels::Nms(context, fitted, inputs, out.Data());
  };
}

}  // namespace tensord::engine
