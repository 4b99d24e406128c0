#include "tensord/engine/ops/enums.h"
#include "tensord/engine/ops/host_views.h"
#include "tensord/kernels/arguments.h"
#include "tensord/kernels/boxes/fusion.h"

namespace tensord::engine {
namespace {

struct FusionPlan {
  absl::Status DeclareOutputs(Binder& binder) {
    const int64_t rows = inputs.rows();
    TD_ASSIGN_OR_RETURN(boxes,
                        binder.Output({"boxes", DType::kF32, {1, rows, 4}, OutputSpec::kRows}));
    TD_ASSIGN_OR_RETURN(scores,
                        binder.Output({"scores", DType::kF32, {1, rows}, OutputSpec::kRows}));
    TD_ASSIGN_OR_RETURN(classes,
                        binder.Output({"classes", DType::kI32, {1, rows}, OutputSpec::kRows}));
    TD_ASSIGN_OR_RETURN(indices,
                        binder.Output({"indices", DType::kI32, {1, rows}, OutputSpec::kRows}));
    TD_ASSIGN_OR_RETURN(counts, binder.Output({"counts", DType::kI32, {1}, OutputSpec::kCounts}));
    TD_ASSIGN_OR_RETURN(invalid, binder.Output({"invalid", DType::kI32, {1}}));
    TD_ASSIGN_OR_RETURN(groups, binder.Output({"groups", DType::kI32, {rows}}));
    return absl::OkStatus();
  }

  absl::Status Run(kernels::Context& context) const {
    HostViews host(context);
    kernels::ScoredBoxInputs in = inputs;
    const TensorView* model_of = models;
    TD_RETURN_IF_ERROR(host.Read({&in.boxes, &in.scores, &in.classes, &model_of}));
    TD_ASSIGN_OR_RETURN(const auto given, in.Read(0, format));
    TD_ASSIGN_OR_RETURN(const kernels::Fusion fusion,
                        FuseBoxes(context, options, given, kernels::AsIntegers(model_of)));
    const auto box_rows = host.Output<kernels::Quad>(boxes);
    const auto score_rows = host.Output<float>(scores);
    const auto class_rows = host.Output<int32_t>(classes);
    const auto index_rows = host.Output<int32_t>(indices);
    for (size_t row = 0; row < given.size(); ++row) {
      const bool in_use = row < fusion.boxes.size();
      const kernels::ScoredBox fused = in_use ? fusion.boxes[row] : kernels::ScoredBox{{}, 0, -1};
      box_rows[row] = FromCorners(fused.box, format);
      score_rows[row] = fused.score;
      class_rows[row] = fused.class_id;
      index_rows[row] = in_use ? fusion.best_members[row] : -1;
    }
    host.Output<int32_t>(counts)[0] = static_cast<int32_t>(fusion.boxes.size());
    host.Output<int32_t>(invalid)[0] = static_cast<int32_t>(
        std::ranges::count_if(given, [](const auto& box) { return !box.IsValid(); }));
    std::ranges::copy(fusion.groups, host.Output<int32_t>(groups).begin());
    return host.Finish();
  }

  kernels::FusionOptions options;
  kernels::BoxFormat format = kernels::BoxFormat::kXyxy;
  kernels::ScoredBoxInputs inputs;
  const TensorView* models = nullptr;

  const TensorView* boxes = nullptr;
  const TensorView* scores = nullptr;
  const TensorView* classes = nullptr;
  const TensorView* indices = nullptr;
  const TensorView* counts = nullptr;
  const TensorView* invalid = nullptr;
  const TensorView* groups = nullptr;
};

}  // namespace

absl::StatusOr<Kernel> Bind(const v1::FuseBoxesOp& op, Binder& binder) {
  FusionPlan plan = {.options = {.weights = {op.weights().begin(), op.weights().end()},
                                 .score_threshold = op.score_threshold().value(),
                                 .allow_overflow = op.allow_overflow()}};
  if (op.has_iou_threshold()) plan.options.iou_threshold = op.iou_threshold();
  TD_RETURN_IF_ERROR(ReadEnum("fused_score", op.fused_score(), plan.options.fused_score));
  TD_RETURN_IF_ERROR(ReadEnum("box_format", op.box_format(), plan.format));
  TD_RETURN_IF_ERROR(plan.options.Check());
  kernels::ScoredBoxInputs& in = plan.inputs;
  TD_ASSIGN_OR_RETURN(in.boxes, binder.Input("boxes", op.boxes()));
  TD_ASSIGN_OR_RETURN(in.scores, binder.Input("scores", op.scores()));
  TD_ASSIGN_OR_RETURN(plan.models, binder.Input("models", op.models(), kIndices));
  TD_ASSIGN_OR_RETURN(in.classes, binder.OptionalInput("classes", op.classes()));
  if (in.boxes->spec.rank() != 2) return kernels::WrongShape("boxes", "[N, 4]", *in.boxes);
  TD_RETURN_IF_ERROR(in.Check(plan.format));
  TD_RETURN_IF_ERROR(kernels::CheckShape("models", *plan.models, {in.rows()}));
  if (in.rows() > 0) TD_RETURN_IF_ERROR(kernels::CheckIntegers("models", *plan.models));
  TD_RETURN_IF_ERROR(plan.DeclareOutputs(binder));
  const auto rows = static_cast<double>(in.rows());
  TD_RETURN_IF_ERROR(
      HostViews::Declare(binder,
                         std::array{in.boxes, in.scores, in.classes, plan.models, plan.boxes,
                                    plan.scores, plan.classes, plan.indices, plan.groups},
                         kernels::Fusion::kBytesPerBox * in.rows(), rows * (500 + 4 * rows)));
  return [plan = std::move(plan)](kernels::Context& context) { return plan.Run(context); };
}

}  // namespace tensord::engine
