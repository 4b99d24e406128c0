#include "tensord/kernels/detect/detect.h"

#include "tensord/server/ops/attributes.h"
#include "tensord/server/ops/selection_outputs.h"

namespace tensord::server {
namespace {

using kernels::DetectPlan;
using kernels::Head;

static_assert(kernels::kHeadCount == v1::Head_MAX);

absl::StatusOr<kernels::DetectOptions> ReadOptions(const v1::DetectOp& op) {
  TD_ASSIGN_OR_RETURN(const Head head, RequiredEnum<Head>("head", op.head()));
  kernels::DetectOptions options(head);
  TD_RETURN_IF_ERROR(ReadSuppressOptions(op, options.suppress));
  TD_RETURN_IF_ERROR(ReadGeometry(op, options.geometry));
  TD_ASSIGN_OR_RETURN(options.coding_factors,
                      ReadCodingFactors(op, head == Head::kSsd, head == Head::kRcnn));
  if (op.has_num_classes()) options.num_classes = op.num_classes();
  if (op.has_multi_label()) options.multi_label = op.multi_label();
  if (op.has_mask_size()) options.mask_size = FromProto(op.mask_size());
  options.only_classes.assign(op.only_classes().begin(), op.only_classes().end());
  options.class_thresholds.assign(op.class_thresholds().begin(), op.class_thresholds().end());

  kernels::SuppressOptions& tiles = options.across_tiles;
  TD_RETURN_IF_ERROR(ReadEnum("tile_suppression", op.tile_suppression(), tiles.method));
  TD_RETURN_IF_ERROR(ReadEnum("tile_overlap", op.tile_overlap(), tiles.over_smaller));
  if (op.has_tile_threshold()) tiles.iou_threshold = op.tile_threshold();
  return options;
}

absl::StatusOr<kernels::DetectInputs> BindInputs(const v1::DetectOp& op, Binder& binder) {
  kernels::DetectInputs inputs;
  TD_ASSIGN_OR_RETURN(inputs.predictions,
                      binder.Input("predictions", op.predictions(), {.changing = true}));
  TD_ASSIGN_OR_RETURN(inputs.anchors, binder.OptionalInput("anchors", op.anchors()));
  TD_ASSIGN_OR_RETURN(inputs.boxes, binder.OptionalInput("boxes", op.boxes()));
  TD_ASSIGN_OR_RETURN(inputs.proposals, binder.OptionalInput("proposals", op.proposals()));
  TD_ASSIGN_OR_RETURN(inputs.protos, binder.OptionalInput("protos", op.protos()));
  TD_ASSIGN_OR_RETURN(inputs.tile_offsets, binder.OptionalInput("tile_offsets", op.tile_offsets()));
  return inputs;
}

struct Outputs : SelectionOutputs {
  const TensorView* tiles = nullptr;
  const TensorView* keypoints = nullptr;
  const TensorView* masks = nullptr;
  const TensorView* mask_grids = nullptr;
};

absl::StatusOr<Outputs> DeclareOutputs(const DetectPlan& plan, Binder& binder) {
  const auto rows = [&](const char* name, DType dtype, const Shape& each) {
    Shape shape = {plan.images, plan.rows};
    shape.insert(shape.end(), each.begin(), each.end());
    return binder.Output({name, dtype, std::move(shape), OutputSpec::kRows});
  };
  Outputs out;
  TD_ASSIGN_OR_RETURN(out.boxes, rows("boxes", DType::kF32, {4}));
  TD_ASSIGN_OR_RETURN(out.scores, rows("scores", DType::kF32, {}));
  TD_ASSIGN_OR_RETURN(out.classes, rows("classes", DType::kI32, {}));
  TD_ASSIGN_OR_RETURN(out.indices, rows("anchors", DType::kI32, {}));
  TD_RETURN_IF_ERROR(out.DeclareSummary(binder, plan.images));
  if (plan.across_tiles) {
    TD_ASSIGN_OR_RETURN(out.tiles, rows("tiles", DType::kI32, {}));
  }
  if (plan.layout.rotated) {
    TD_ASSIGN_OR_RETURN(out.rotated, rows("rotated_boxes", DType::kF32, {5}));
  }
  if (plan.keypoints > 0) {
    TD_ASSIGN_OR_RETURN(out.keypoints, rows("keypoints", DType::kF32, {plan.keypoints, 3}));
  }
  if (plan.mask_size) {
    const Shape mask = {plan.mask_size->height, kernels::CeilDiv(plan.mask_size->width, 8)};
    TD_ASSIGN_OR_RETURN(out.masks, rows("masks", DType::kU8, mask));
    TD_ASSIGN_OR_RETURN(out.mask_grids,
                        binder.Output({"mask_grids", DType::kF32, {plan.images, 6}}));
  }
  return out;
}

}  // namespace

absl::StatusOr<Kernel> Bind(const v1::DetectOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const kernels::DetectOptions options, ReadOptions(op));
  TD_ASSIGN_OR_RETURN(const kernels::DetectInputs inputs, BindInputs(op, binder));
  absl::StatusOr<DetectPlan> plan = kernels::PlanDetect(options, inputs);
  if (!plan.ok()) return InContext(kernels::TraitsOf(options.head).name, plan.status());
  TD_ASSIGN_OR_RETURN(const Outputs out, DeclareOutputs(*plan, binder));
  return [plan = *std::move(plan), inputs, out](kernels::Context& context) {
    return kernels::Detect(context, plan, inputs,
                           {.selection = out.Data(),
                            .tiles = DataOrNull<int32_t>(out.tiles),
                            .keypoints = DataOrNull<float>(out.keypoints),
                            .masks = DataOrNull<uint8_t>(out.masks),
                            .mask_grids = DataOrNull<kernels::MaskGrid>(out.mask_grids)});
  };
}

}  // namespace tensord::server
