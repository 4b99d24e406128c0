#include "tensord/kernels/detect/detect.h"

#include "tensord/engine/ops/detect_options.h"
#include "tensord/engine/ops/selection_outputs.h"
#include "tensord/kernels/layout/layout.h"

namespace tensord::engine {
namespace {

using kernels::DetectPlan;

absl::Status BindLevels(const char* name,
                        const google::protobuf::RepeatedPtrField<v1::Operand>& operands,
                        const TensorView* kernels::LevelInputs::*member, Binder& binder,
                        kernels::DetectInputs& inputs) {
  if (operands.size() >= kernels::kMaxHeadLevels) {
    return Invalid(name, ": expected at most ", kernels::kMaxHeadLevels, " levels, got ",
                   operands.size() + 1);
  }
  inputs.more_levels.resize(std::max<size_t>(inputs.more_levels.size(), operands.size()));
  for (int level = 0; level < operands.size(); ++level) {
    TD_ASSIGN_OR_RETURN(inputs.more_levels[level].*member, binder.Input(name, operands[level]));
  }
  return absl::OkStatus();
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
  TD_ASSIGN_OR_RETURN(inputs.objectness, binder.OptionalInput("objectness", op.objectness()));
  TD_ASSIGN_OR_RETURN(inputs.keypoints, binder.OptionalInput("keypoints", op.keypoints()));
  TD_ASSIGN_OR_RETURN(inputs.classes, binder.OptionalInput("classes", op.classes()));
  TD_ASSIGN_OR_RETURN(inputs.counts, binder.OptionalInput("counts", op.counts(), kIndices));
  using kernels::LevelInputs;
  TD_RETURN_IF_ERROR(
      BindLevels("predictions", op.more_predictions(), &LevelInputs::predictions, binder, inputs));
  TD_RETURN_IF_ERROR(BindLevels("boxes", op.more_boxes(), &LevelInputs::boxes, binder, inputs));
  TD_RETURN_IF_ERROR(
      BindLevels("objectness", op.more_objectness(), &LevelInputs::objectness, binder, inputs));
  TD_RETURN_IF_ERROR(
      BindLevels("keypoints", op.more_keypoints(), &LevelInputs::keypoints, binder, inputs));
  return inputs;
}

Batching BatchingOf(const kernels::DetectInputs& inputs) {
  Batching batching = {{}, "image_size"};
  const auto add = [&](std::initializer_list<const TensorView*> tensors) {
    std::ranges::copy_if(tensors, std::back_inserter(batching.items), std::identity());
  };
  add({inputs.proposals, inputs.protos, inputs.classes, inputs.counts});
  for (int index = 0; index < inputs.level_count(); ++index) {
    const kernels::LevelInputs level = inputs.Level(index);
    add({level.predictions, level.boxes, level.objectness, level.keypoints});
  }
  return batching;
}

struct Outputs : SelectionOutputs {
  // The keypoints or the masks, or null.
  const TensorView* extras() const { return keypoints != nullptr ? keypoints : masks; }

  kernels::DetectOutputs AllData() const {
    return {.selection = Data(),
            .tiles = DataOrNull<int32_t>(tiles),
            .keypoints = DataOrNull<float>(keypoints),
            .masks = DataOrNull<uint8_t>(masks),
            .mask_grids = DataOrNull<kernels::MaskGrid>(mask_grids),
            .warnings = warnings};
  }

  const TensorView* tiles = nullptr;
  const TensorView* keypoints = nullptr;
  const TensorView* masks = nullptr;
  const TensorView* mask_grids = nullptr;
  std::vector<std::string>* warnings = nullptr;
};

absl::StatusOr<Outputs> DeclareOutputs(const DetectPlan& plan, Binder& binder) {
  const auto rows = [&](const char* name, DType dtype, const Shape& each) {
    Shape shape = {plan.images, plan.rows};
    shape.insert(shape.end(), each.begin(), each.end());
    return binder.Output({name, dtype, std::move(shape), OutputSpec::kRows});
  };
  Outputs out;
  out.warnings = &binder.warnings();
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

// Most photos have fewer detections than this, unless the threshold is a low one.
constexpr int32_t kLikelyRows = 256;

// Whether to try with only kLikelyRows rows first. That saves writing padding, but costs a second
// pass if the rows turn out to be too few.
bool IsLikelyToBeShort(const DetectPlan& plan) {
  const float low = plan.layout.multi_label ? 0.1F : 0.05F;
  return plan.rows > (plan.has_own_scan ? 4 : 2) * kLikelyRows &&
         plan.rule.min_score.common >= low && !plan.across_tiles && !plan.rule.soft();
}

// Returns the most detections of any image, which exceeds the plan's rows if those were too few.
absl::StatusOr<int32_t> Select(kernels::Context& context, const DetectPlan& plan,
                               const kernels::DetectInputs& inputs, const Outputs& out,
                               const RowAllocator& allocate) {
  TD_RETURN_IF_ERROR(out.Allocate(allocate, plan.rows));
  if (out.tiles != nullptr) TD_RETURN_IF_ERROR(allocate(out.tiles, plan.rows));
  TD_RETURN_IF_ERROR(SelectDetections(context, plan, inputs, out.AllData()));
  return plan.across_tiles ? LongestCount(context, *out.counts) : MostSurvivors(context, plan);
}

// Detects with as little padding as possible. The selection gets kLikelyRows rows if those are
// enough, and otherwise up to one per candidate. Keypoints or masks get one row per detection.
absl::Status DetectWithFewerRows(kernels::Context& context, const DetectPlan& whole,
                                 const kernels::DetectInputs& inputs, const Outputs& out,
                                 const RowAllocator& allocate) {
  DetectPlan plan = whole;
  std::optional<int32_t> most;
  if (IsLikelyToBeShort(whole)) {
    plan.rows = plan.rule.max_detections = kLikelyRows;
    TD_ASSIGN_OR_RETURN(most, Select(context, plan, inputs, out, allocate));
  }
  if (!most || *most > kLikelyRows) {
    TD_ASSIGN_OR_RETURN(plan, IsWorthCounting(whole.layout, whole.rule)
                                  ? FitToCandidates(context, whole, inputs)
                                  : whole);
    TD_ASSIGN_OR_RETURN(most, Select(context, plan, inputs, out, allocate));
  }
  if (out.extras() != nullptr) {
    const int32_t rows = std::min(*most, plan.rows);
    TD_RETURN_IF_ERROR(allocate(out.extras(), rows));
    TD_RETURN_IF_ERROR(WriteExtras(context, plan, inputs, out.AllData(), rows));
  }
  return ReportMismatches(context, plan, out.AllData());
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
  TD_ASSIGN_OR_RETURN(const kernels::DetectOptions options, ReadDetectOptions(op));
  TD_ASSIGN_OR_RETURN(const kernels::DetectInputs inputs, BindInputs(op, binder));
  absl::StatusOr<DetectPlan> plan = kernels::PlanDetect(options, inputs);
  if (!plan.ok()) return InContext((*TraitsOf(op.head()))->name, plan.status());
  std::ranges::move(plan->warnings, std::back_inserter(binder.warnings()));
  TD_ASSIGN_OR_RETURN(const Outputs out, DeclareOutputs(*plan, binder));
  binder.AddWork(WorkOf(*plan, out));
  binder.DeclareWaits();
  if (inputs.tile_offsets == nullptr && plan->places.batched)
    binder.AllowBatching(BatchingOf(inputs));
  const bool large_extras =
      out.extras() != nullptr && out.extras()->spec.bytes() >= kLeastBytesToShorten;
  const RowAllocator* allocate =
      large_extras || IsLikelyToBeShort(*plan) || IsWorthCounting(plan->layout, plan->rule)
          ? binder.OfferFewerRows()
          : nullptr;
  return [plan = *std::move(plan), inputs, out, allocate](kernels::Context& context) {
    if (allocate != nullptr && *allocate)
      return DetectWithFewerRows(context, plan, inputs, out, *allocate);
    return kernels::Detect(context, plan, inputs, out.AllData());
  };
}

}  // namespace tensord::engine
