#include "tensord/kernels/nms/nms.h"

#include "tensord/kernels/arguments.h"
#include "tensord/kernels/nms/box_scanner.h"
#include "tensord/kernels/suppress/scan.h"

namespace tensord::kernels {
namespace {

// The shape of `boxes` without its last axis.
absl::StatusOr<Shape> LeadingShape(const TensorView& boxes, BoxFormat format) {
  const TensorSpec& spec = boxes.spec;
  if (spec.shape() == Shape{0}) return Shape{0};  // An empty list, as NumPy saves it.
  const int values = BoxValues(format);
  if (spec.rank() < 2 || spec.rank() > 3 || spec.dim(-1) != values) {
    return WrongShape("boxes", absl::StrCat("[N, ", values, "] or [B, N, ", values, "]"), boxes);
  }
  return Shape(spec.shape().begin(), spec.shape().end() - 1);
}

// Whether it has one value for each box, alone or as the only column of a table.
bool HasOneEach(const TensorSpec& spec, Shape leading) {
  if (spec.shape() == leading) return true;
  leading.push_back(1);
  return spec.shape() == leading;
}

// The number of scores that each box has.
absl::StatusOr<int64_t> ScoresPerBox(const TensorView& scores, const Shape& leading) {
  const TensorSpec& spec = scores.spec;
  if (HasOneEach(spec, leading)) return 1;
  if (leading.size() == 1) return WrongShape("scores", ShapeText(leading), scores);
  if (spec.rank() == 3 && spec.dim(0) == leading[0] && spec.dim(1) > 0 &&
      spec.dim(2) == leading[1]) {
    return spec.dim(1);
  }
  return WrongShape("scores",
                    absl::StrCat(ShapeText(leading), " or [", leading[0], ", C, ", leading[1], "]"),
                    scores);
}

absl::Status FaultStatus(uint32_t fault, const NmsPlan& plan) {
  switch (fault) {
    case kCountOutOfRange:
      return Invalid("counts: expected values from 0 to ", plan.boxes_per_entry,
                     ", got one outside");
    case kClassOutOfRange:
      return Invalid("classes: expected whole numbers that fit in 32 bits, got one that does not");
    case kOffsetNotFinite:
      return Invalid("tile_offsets: expected finite numbers, got NaN or an infinity");
    default:
      return absl::OkStatus();
  }
}

BoxScanner ScannerFor(Context& context, const NmsPlan& plan, const NmsInputs& inputs) {
  BoxScanner scanner = {.boxes = AsFloats(inputs.boxes),
                        .scores = AsFloats(inputs.scores),
                        .classes = AsIntegers(inputs.classes),
                        .counts = AsIntegers(inputs.counts),
                        .format = plan.format,
                        .boxes_per_entry = plan.boxes_per_entry,
                        .min_score = plan.rule.min_score.common,
                        .fault = &context.report().fault};
  if (inputs.tile_offsets != nullptr) {
    scanner.offsets = inputs.tile_offsets->data;
    scanner.offset_type = inputs.tile_offsets->spec.dtype();
  }
  return scanner;
}

SuppressProblem ProblemOf(const NmsPlan& plan, const Selection& outputs) {
  return {.layout = plan.layout,
          .mostly_candidates = plan.layout.labels == 1 || plan.rule.min_score.common == -kInfinity,
          .rule = plan.rule,
          .writer = {outputs, plan.rule.max_detections}};
}

}  // namespace

absl::StatusOr<NmsPlan> PlanNms(const NmsOptions& options, const NmsInputs& inputs) {
  TD_RETURN_IF_ERROR(CheckFloats("boxes", *inputs.boxes));
  TD_RETURN_IF_ERROR(CheckFloats("scores", *inputs.scores));
  TD_ASSIGN_OR_RETURN(const Shape leading, LeadingShape(*inputs.boxes, options.format));
  TD_ASSIGN_OR_RETURN(const int64_t labels, ScoresPerBox(*inputs.scores, leading));
  const int64_t entries = leading.size() == 2 ? leading[0] : 1;
  if (inputs.classes != nullptr) {
    if (!HasOneEach(inputs.scores->spec, leading)) {
      return Invalid("classes: expected none, since the scores are per class, got ",
                     inputs.classes->spec.ToString());
    }
    if (!IsFloat(inputs.classes->spec.dtype()))
      TD_RETURN_IF_ERROR(CheckIntegers("classes", *inputs.classes));
    if (!HasOneEach(inputs.classes->spec, leading))
      return WrongShape("classes", ShapeText(leading), *inputs.classes);
  }
  if (inputs.counts != nullptr) {
    TD_RETURN_IF_ERROR(CheckIntegers("counts", *inputs.counts));
    TD_RETURN_IF_ERROR(CheckShape("counts", *inputs.counts, {entries}));
  }
  const bool tiled = inputs.tile_offsets != nullptr;
  if (tiled) TD_RETURN_IF_ERROR(CheckShape("tile_offsets", *inputs.tile_offsets, {entries, 2}));

  NmsPlan plan = {.format = options.format};
  TD_ASSIGN_OR_RETURN(plan.layout, tiled ? MakeLayout(1, entries * leading.back(), labels)
                                         : MakeLayout(entries, leading.back(), labels));
  plan.boxes_per_entry = static_cast<int32_t>(Min(leading.back(), kMaxCandidates));
  plan.layout.multi_label = true;
  plan.layout.rotated = options.format == BoxFormat::kCxcywha;
  plan.layout.class_table = inputs.classes != nullptr;
  TD_ASSIGN_OR_RETURN(plan.rule, MakeRule(options.suppress, plan.layout));
  plan.layout.gaussian_reach = GaussianReach(plan.rule);
  return plan;
}

absl::StatusOr<NmsPlan> FitToCandidates(Context& context, NmsPlan plan, const NmsInputs& inputs) {
  const BoxScanner scanner = ScannerFor(context, plan, inputs);
  const auto scan = [&](const Candidates& found) { return RunScanner(context, found, scanner); };
  TD_ASSIGN_OR_RETURN(plan.rule.max_detections, RowsNeeded(context, ProblemOf(plan, {}), scan));
  return plan;
}

absl::Status Nms(Context& context, const NmsPlan& plan, const NmsInputs& inputs,
                 const Selection& outputs) {
  const BoxScanner scanner = ScannerFor(context, plan, inputs);
  const auto scan = [&](const Candidates& found) { return RunScanner(context, found, scanner); };
  context.report().fault = 0;
  TD_RETURN_IF_ERROR(Suppress(context, ProblemOf(plan, outputs), scan));
  const bool wide_classes = IsFloat(scanner.classes.dtype) || scanner.classes.dtype == DType::kI64;
  if (!wide_classes && inputs.counts == nullptr && inputs.tile_offsets == nullptr) {
    return absl::OkStatus();
  }
  // The scan may still be queued.
  TD_RETURN_IF_ERROR(context.FinishPhase());
  return FaultStatus(context.report().fault, plan);
}

}  // namespace tensord::kernels
