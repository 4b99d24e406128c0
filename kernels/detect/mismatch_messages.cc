#include "tensord/kernels/detect/mismatch_messages.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "tensord/kernels/detect/head_grid.h"

namespace tensord::kernels {
namespace {

bool MapsByInputSize(const Geometry& geometry) {
  return geometry.input_size && !geometry.image_sizes.empty() && !geometry.scale &&
         !geometry.in_fractions();
}

// A YOLO head's boxes are decoded in the model, and its grid only tells how many anchors to expect.
bool IsDecodedYolo(const DetectPlan& plan) {
  return !plan.description.needs_anchors() && !plan.description.grid.strides.empty();
}

// Whether the anchor count fits the input size. It allows for an extra level at either end, as the
// P2 and P6 models have, or for a missing first level.
bool FitsInput(AnchorGrid grid, int64_t anchors, Size input) {
  const int64_t usual = AnchorsAt(grid, input);
  if (anchors == usual) return true;
  const auto strides = grid.strides;
  const auto at = [&](int32_t stride) {
    grid.strides = {Max(stride, 1)};
    return AnchorsAt(grid, input);
  };
  return anchors == usual + at(strides.front() / 2) || anchors == usual + at(strides.back() * 2) ||
         anchors == usual - at(strides.front());
}

// Whether a head that should have several anchors per cell has the count for only one.
bool HasOneAnchorACell(const DetectPlan& plan) {
  AnchorGrid grid = plan.description.grid;
  return IsDecodedYolo(plan) && std::exchange(grid.per_cell, 1) > 1 && plan.input_size.width > 0 &&
         AnchorsAt(grid, plan.input_size) == plan.shape.anchors;
}

int64_t ValuesOfAnchor(const DetectPlan& plan) {
  const LevelLayout& level = plan.places.levels[0];
  return level.places[kScoresSlot].image_stride /
         Max<int64_t>(plan.places.levels.size() > 1 ? level.anchors : plan.shape.anchors, 1);
}

// [B, N, 6], where N is a round number of detections.
bool LooksEndToEnd(const DetectPlan& plan) {
  const bool first = plan.description.layout == Layout::kChannelsFirst;
  const int64_t rows = first ? ValuesOfAnchor(plan) : plan.shape.anchors;
  const int64_t columns = first ? plan.shape.anchors : ValuesOfAnchor(plan);
  return IsDecodedYolo(plan) && columns == 6 && rows >= 100 && rows <= 1000 && rows % 50 == 0;
}

const char* TransposedHint(const DetectPlan& plan) {
  return plan.description.layout == Layout::kChannelsFirst ? "--layout channels-last"
                                                           : "--layout channels-first";
}

std::string CausesOfWildScores(const DetectPlan& plan, float score) {
  const HeadDescription& head = plan.description;
  if (LooksEndToEnd(plan)) return "try --head yolo-end2end";
  if (ValuesOfAnchor(plan) > plan.shape.anchors && plan.shape.anchors > 4) {
    return absl::StrCat("if the head is transposed, try ", TransposedHint(plan));
  }
  std::vector<std::string> causes;
  if (!plan.dequantize.empty()) {
    causes.emplace_back("check the scale and zero point of --dequantize");
  } else if (score == std::floor(score)) {
    causes.emplace_back("for the codes of a quantised head, give --dequantize SCALE,ZERO_POINT");
  }
  if (head.activation == Activation::kNone) {
    causes.emplace_back(head.background == Background::kNone
                            ? "for logits, try --activation sigmoid"
                            : "for logits, try --activation softmax");
  }
  if (IsDecodedYolo(plan) && !plan.places.extras) {
    causes.emplace_back(
        head.layout == Layout::kChannelsFirst
            ? "for a head with further values, try --head yolo-seg, yolo-pose, yolo-obb or yolo-dfl"
            : "for a head with masks, try --head yolov5-seg");
  }
  return absl::StrJoin(causes, "; ");
}

}  // namespace

Expectations ExpectationsOf(const DetectPlan& plan, const Geometry& geometry) {
  const HeadDescription& head = plan.description;
  Expectations expected;
  if (head.activation == Activation::kNone) expected.highest_score = 1 + Expectations::kSlack;
  if (plan.shape.anchors >= Expectations::kSampledAnchors && !plan.places.Has(kClassSlot) &&
      !head.grouped_by_part) {
    expected.sampled = head.activation == Activation::kNone ? kNoProbabilities : kNoLogits;
    expected.zeros_pass =
        head.activation == Activation::kSigmoid && plan.rule.min_score.common <= 0.5F;
    const bool is_detr =
        head.activation == Activation::kSoftmax && head.background == Background::kLast;
    if (is_detr && plan.places.scores > 1) expected.sampled |= kNoBackground;
  }
  // These two heads' own scans see a box only once it is mapped.
  if (plan.has_own_scan && head.maps_before_suppression) return expected;
  if (geometry.in_fractions()) {
    expected.far = {2.5F, 2.5F};
    return expected;
  }
  if (!geometry.image_sizes.empty() || plan.places.extras == Part::kMask) expected.tiny = 2;
  if (IsDecodedYolo(plan) && head.grid.per_cell > 1 &&
      (expected.tiny > 0 || HasOneAnchorACell(plan)))
    expected.tiny = 6;
  // Skip this for heads that tensord decodes: their anchor count has already been checked against
  // the input size, and their offsets may point anywhere.
  if (MapsByInputSize(geometry) && !head.needs_anchors()) {
    expected.far = {1.1F * static_cast<float>(plan.input_size.width),
                    1.1F * static_cast<float>(plan.input_size.height)};
  }
  return expected;
}

std::vector<std::string> ShapeMismatches(const DetectPlan& plan, const Geometry& geometry,
                                         bool classes_given) {
  if (!IsDecodedYolo(plan)) return {};
  const AnchorGrid& grid = plan.description.grid;
  const int64_t anchors = plan.shape.anchors;
  const bool fits_input = geometry.input_size && FitsInput(grid, anchors, *geometry.input_size);
  if (fits_input) return {};
  if (!classes_given && LooksEndToEnd(plan)) {
    return {
        "the predictions have the shape of an end-to-end head, [B, N, 6]; try --head yolo-end2end"};
  }
  if (!classes_given && anchors > 4 && plan.shape.classes > anchors &&
      !InputSizesWith(grid, ValuesOfAnchor(plan), geometry).empty()) {
    return {absl::StrCat("the predictions have ", plan.shape.classes, " classes and ", anchors,
                         " anchors, so they look transposed; try ", TransposedHint(plan))};
  }
  if (HasOneAnchorACell(plan)) {
    if (classes_given || geometry.pad || geometry.resize != Resize::kExactLetterbox) return {};
    return {absl::StrCat(anchors,
                         " anchors are one for each cell, where YOLOv5 has three; try --head "
                         "yolox, or --resize top-left if its boxes are",
                         " decoded, or --head yolov8 --layout channels-last")};
  }
  const bool uses_input_size =
      MapsByInputSize(geometry) ||
      (plan.places.extras == Part::kMask && geometry.input_size && !geometry.in_fractions());
  const std::string sizes = uses_input_size ? InputSizesWith(grid, anchors, geometry) : "";
  if (sizes.empty()) return {};
  return {absl::StrCat("an input of ", SizeText(plan.input_size), " gives ",
                       AnchorsAt(grid, plan.input_size), " anchors, and the head has ", anchors,
                       "; try --input-size ", sizes)};
}

std::vector<std::string> DataMismatches(const DetectPlan& plan, uint32_t findings) {
  const HeadDescription& head = plan.description;
  const auto score = std::bit_cast<float>(findings & ~ImageNote::kOddityBits);
  std::vector<std::string> messages;
  const auto add = [&](Oddity oddity, const auto&... parts) {
    if ((findings & oddity) != 0) messages.push_back(absl::StrCat(parts...));
  };
  add(kBadCount, "counts: expected values from 0 to ", plan.shape.anchors, ", got one outside");
  add(kBadClass, "expected class ids that are whole numbers below ", plan.class_limit,
      ", got another value; check --parts, and --num-classes");
  add(kScoreAboveOne, "expected probabilities, got a score of ", absl::StrFormat("%.4g", score),
      "; ", CausesOfWildScores(plan, score));
  if (messages.empty())
    add(kNoProbabilities, "expected probabilities, got scores outside 0 to 1; ",
        CausesOfWildScores(plan, 0));
  add(kNoLogits,
      "expected logits, got scores that all lie from 0 to 1; for probabilities, try --activation "
      "none");
  add(kNoBackground,
      "expected the last logit to be the highest for most queries, as a softmax DETR's is; for "
      "RT-DETR, D-FINE, RF-DETR or OWL-ViT,",
      " try --head detr-sigmoid");
  // Wrong scores select the wrong anchors, so the box checks below would be misleading.
  if (!messages.empty()) return messages;
  add(kDecodedBox,
      "expected offsets from cells and logarithms of sizes, got boxes that look decoded; try "
      "--box-coding cxcywh");
  add(kTinyBox, "expected boxes in pixels, got one that lies within ", plan.expected.tiny,
      " of the origin; for fractions of the input, try --box-units fractions",
      head.grid.per_cell > 1 && IsDecodedYolo(plan) ? "; for YOLOX, try --head yolox" : "");
  if (plan.in_fractions) {
    add(kFarBox,
        "expected boxes that are fractions of the input, got one far beyond 1; try --box-units "
        "pixels");
  } else if ((findings & kDecodedBox) == 0) {
    add(kFarBox, "expected boxes within the input of ", SizeText(plan.input_size),
        ", got one beyond it; check --input-size, or for boxes in the",
        " photo's own pixels try --box-units source");
  }
  add(kBadVisibility,
      "expected a visibility as each keypoint's third value, got what looks like a coordinate; try "
      "--keypoint-values 2");
  return messages;
}

absl::Status MismatchError(const std::vector<std::string>& mismatches) {
  return Invalid(absl::StrJoin(mismatches, ". Also, "),
                 ". If the head is as you said, give --no-check");
}

}  // namespace tensord::kernels
