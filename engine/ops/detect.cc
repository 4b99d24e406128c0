#include "tensord/kernels/detect/detect.h"

#include "tensord/engine/ops/attributes.h"
#include "tensord/engine/ops/selection_outputs.h"
#include "tensord/kernels/layout/layout.h"

namespace tensord::engine {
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
  // The keypoints or the masks, or null.
  const TensorView* extras() const { return keypoints != nullptr ? keypoints : masks; }

  kernels::DetectOutputs AllData() const {
    return {.selection = Data(),
            .tiles = DataOrNull<int32_t>(tiles),
            .keypoints = DataOrNull<float>(keypoints),
            .masks = DataOrNull<uint8_t>(masks),
            .mask_grids = DataOrNull<kernels::MaskGrid>(mask_grids)};
  }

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

absl::StatusOr<int32_t> LongestCount(kernels::Context& context, const TensorView& counts) {
  uint32_t* on_host = context.report().candidates;
  TD_RETURN_IF_ERROR(Copy(context, kernels::StridedView(counts),
                          kernels::StridedView(TensorView{counts.spec, on_host})));
  TD_RETURN_IF_ERROR(context.FinishPhase());
  return static_cast<int32_t>(*std::max_element(on_host, on_host + counts.spec.elements()));
}

// The selection gets rows for the candidates, and the keypoints or masks for the detections.
absl::Status DetectWithFewerRows(kernels::Context& context, DetectPlan plan,
                                 const kernels::DetectInputs& inputs, const Outputs& out,
                                 const RowAllocator& allocate) {
  if (IsWorthCounting(plan.layout, plan.rule)) {
    TD_ASSIGN_OR_RETURN(plan, FitToCandidates(context, std::move(plan), inputs));
  }
  TD_RETURN_IF_ERROR(out.Allocate(allocate, plan.rows));
  if (out.tiles != nullptr) TD_RETURN_IF_ERROR(allocate(out.tiles, plan.rows));
  TD_RETURN_IF_ERROR(SelectDetections(context, plan, inputs, out.AllData()));
  if (out.extras() == nullptr) return absl::OkStatus();
  TD_ASSIGN_OR_RETURN(const int32_t rows, LongestCount(context, *out.counts));
  TD_RETURN_IF_ERROR(allocate(out.extras(), rows));
  return WriteExtras(context, plan, inputs, out.AllData(), rows);
}

Work WorkOf(const DetectPlan& plan, const Outputs& out) {
  Work work = WorkOfSuppression(plan.layout, plan.rule);
  if (plan.across_tiles) {
    const Work joining = WorkOfSuppression(plan.across_tiles->layout, plan.across_tiles->rule);
    work = {work.parallel + joining.parallel, work.serial + joining.serial};
  }
  if (out.masks != nullptr) {
    work.parallel +=
        static_cast<double>(out.masks->spec.bytes()) * static_cast<double>(CostOfMaskByte(plan));
  }
  return work;
}

}  // namespace

absl::StatusOr<Kernel> Bind(const v1::DetectOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const kernels::DetectOptions options, ReadOptions(op));
  TD_ASSIGN_OR_RETURN(const kernels::DetectInputs inputs, BindInputs(op, binder));
  absl::StatusOr<DetectPlan> plan = kernels::PlanDetect(options, inputs);
  if (!plan.ok()) return InContext(kernels::TraitsOf(options.head).name, plan.status());
  TD_ASSIGN_OR_RETURN(const Outputs out, DeclareOutputs(*plan, binder));
  binder.AddWork(WorkOf(*plan, out));
  binder.DeclareWaits();
  if (inputs.tile_offsets == nullptr) {
    binder.AllowBatching(
        {{inputs.predictions, inputs.boxes, inputs.proposals, inputs.protos}, "image_size"});
  }
  const bool large_extras =
      out.extras() != nullptr && out.extras()->spec.bytes() >= kLeastBytesToShorten;
  const RowAllocator* allocate =
      large_extras || IsWorthCounting(plan->layout, plan->rule) ? binder.OfferFewerRows() : nullptr;
  return [plan = *std::move(plan), inputs, out, allocate](kernels::Context& context) {
    if (allocate != nullptr && *allocate)
      return DetectWithFewerRows(context, plan, inputs, out, *allocate);
    return kernels::Detect(context, plan, inputs, out.AllData());
  };
}

}  // namespace tensord::engine
