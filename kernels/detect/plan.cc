#include <algorithm>

#include "tensord/kernels/arguments.h"
#include "tensord/kernels/detect/detect.h"

namespace tensord::kernels {
namespace {

constexpr int64_t kMaxChannels = 1 << 24;
constexpr int32_t kMaxMaskSide = 16384;

// A plan grows only with the options, and not with the number of classes that a shape claims.
absl::Status PlanClassScores(const DetectOptions& options, DetectPlan& plan) {
  const std::vector<float>& thresholds = options.class_thresholds;
  const auto classes = static_cast<size_t>(plan.shape.classes);
  if (!thresholds.empty() && thresholds.size() != classes) {
    return Invalid("class_thresholds: expected one for each of the ", classes, " classes, got ",
                   thresholds.size());
  }
  for (const int32_t id : options.only_classes) {
    if (id < 0 || id >= plan.shape.classes) {
      return Invalid("only_classes: expected ids from 0 to ", classes - 1, ", got ", id);
    }
  }
  std::vector<int32_t> only = options.only_classes;
  std::ranges::sort(only);
  if (thresholds.empty()) {
    plan.only_classes = std::move(only);
    return absl::OkStatus();
  }
  for (int32_t id = 0; const float threshold : thresholds) {
    TD_RETURN_IF_ERROR(CheckFinite("class_thresholds", threshold));
    const bool passes = only.empty() || std::ranges::binary_search(only, id++);
    plan.min_scores.push_back(passes ? MinScore(threshold, options.suppress.score_inclusive) : NAN);
  }
  plan.rule.min_score.common = kInfinity;
  for (const float score : plan.min_scores) {
    plan.rule.min_score.common = std::fmin(plan.rule.min_score.common, score);
  }
  return absl::OkStatus();
}

absl::StatusOr<BoxCoder> CoderFor(const DetectOptions& options) {
  if (options.head == Head::kSsd) return MakeCoder(Coding::kSsd, options.coding_factors);
  if (options.head == Head::kRcnn) return MakeCoder(Coding::kRcnn, options.coding_factors);
  return MakeCoder(Coding::kSqueezeDet, options.coding_factors);
}

absl::Status PlanMasks(const DetectOptions& options, const DetectInputs& inputs, DetectPlan& plan) {
  if (inputs.protos == nullptr) {
    return options.mask_size ? Invalid("mask_size: expected protos with it, got none")
                             : absl::OkStatus();
  }
  if (inputs.tile_offsets != nullptr) {
    return Invalid(
        "protos: expected none with tile_offsets, since a mask covers only its own tile");
  }
  const TensorSpec& protos = inputs.protos->spec;
  if (Max(protos.dim(2), protos.dim(3)) > kMaxMaskSide) {
    return WrongShape("protos", absl::StrCat("[B, M, H, W] with H, W <= ", kMaxMaskSide),
                      *inputs.protos);
  }
  const Size size = options.mask_size.value_or(
      Size{static_cast<int32_t>(protos.dim(3)), static_cast<int32_t>(protos.dim(2))});
  TD_RETURN_IF_ERROR(CheckSize("mask_size", size));
  if (Max(size.width, size.height) > kMaxMaskSide) {
    return Invalid("mask_size: expected sides of at most ", kMaxMaskSide, ", got ", size.width, "x",
                   size.height);
  }
  plan.mask_size = size;
  return absl::OkStatus();
}

absl::Status PlanTiles(const DetectOptions& options, const DetectInputs& inputs, DetectPlan& plan) {
  if (options.geometry.resize == Resize::kFractions && options.geometry.image_sizes.empty()) {
    return Invalid("image_size: expected the tiles' size, since the boxes are fractions, got none");
  }
  NmsOptions joining = {plan.layout.rotated ? BoxFormat::kCxcywha : BoxFormat::kXyxy,
                        options.across_tiles};
  joining.suppress.class_agnostic = options.suppress.class_agnostic;
  const TileDetections detections(plan, {});
  absl::StatusOr<NmsPlan> across = PlanNms(joining, detections.AsInputs(inputs.tile_offsets));
  if (!across.ok()) return InContext("across tiles", across.status());
  plan.across_tiles = *across;
  plan.images = 1;
  plan.rows = across->rule.max_detections;
  return absl::OkStatus();
}

}  // namespace

DetectOptions::DetectOptions(Head head)
    : head(head),
      multi_label(TraitsOf(head).multi_label),
      suppress(TraitsOf(head).suppress),
      geometry(TraitsOf(head).geometry) {
  // The union of two rotated boxes is no rotated box.
  if (head == Head::kYoloObb) across_tiles.method = Suppression::kGreedy;
}

TileDetections::TileDetections(const DetectPlan& plan, const Selection& selection) {
  const int64_t tiles = plan.layout.images;
  const int64_t rows = plan.rule.max_detections;
  // The plan's limits keep these shapes valid.
  const auto view = [](DType dtype, Shape shape, void* data) {
    return TensorView{*TensorSpec::Make(dtype, std::move(shape)), data};
  };
  boxes = plan.layout.rotated ? view(DType::kF32, {tiles, rows, 5}, selection.rotated)
                              : view(DType::kF32, {tiles, rows, 4}, selection.boxes);
  scores = view(DType::kF32, {tiles, rows}, selection.scores);
  classes = view(DType::kI32, {tiles, rows}, selection.classes);
  counts = view(DType::kI32, {tiles}, selection.counts);
}

absl::StatusOr<DetectPlan> PlanDetect(const DetectOptions& options, const DetectInputs& inputs) {
  DetectPlan plan;
  plan.head = options.head;
  TD_ASSIGN_OR_RETURN(plan.shape, CheckHead(options.head, inputs, options.num_classes));
  const HeadShape& shape = plan.shape;
  if (shape.classes + shape.extras > kMaxChannels) {
    return Invalid("predictions: expected at most ", kMaxChannels, " values an anchor, got ",
                   shape.classes + shape.extras);
  }
  TD_ASSIGN_OR_RETURN(plan.layout, MakeLayout(shape.images, shape.anchors, shape.classes));
  plan.layout.multi_label = options.multi_label;
  plan.layout.box_per_label = options.head == Head::kRcnn;
  plan.layout.rotated = options.head == Head::kYoloObb;
  TD_ASSIGN_OR_RETURN(plan.rule, MakeRule(options.suppress, plan.layout));
  TD_RETURN_IF_ERROR(PlanClassScores(options, plan));
  TD_ASSIGN_OR_RETURN(plan.coder, CoderFor(options));
  TD_ASSIGN_OR_RETURN(plan.maps, MakeImageMaps(options.geometry, shape.images));
  plan.input_size = options.geometry.input_size.value_or(Size{});
  plan.images = plan.layout.images;
  plan.rows = plan.rule.max_detections;

  if (options.head == Head::kYoloPose) {
    plan.keypoints = static_cast<int32_t>(shape.extras / 3);
    Geometry geometry = options.geometry;
    geometry.resize = Resize::kExactLetterbox;
    TD_ASSIGN_OR_RETURN(plan.keypoint_maps, MakeImageMaps(geometry, shape.images));
  }
  TD_RETURN_IF_ERROR(PlanMasks(options, inputs, plan));
  if (inputs.tile_offsets != nullptr) TD_RETURN_IF_ERROR(PlanTiles(options, inputs, plan));
  return plan;
}

}  // namespace tensord::kernels
