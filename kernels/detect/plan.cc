#include <algorithm>

#include "tensord/kernels/arguments.h"
#include "tensord/kernels/detect/detect.h"
#include "tensord/kernels/detect/head_tensors.h"
#include "tensord/kernels/detect/mismatch_messages.h"

namespace tensord::kernels {
namespace {

constexpr int32_t kMaxClassIds = 1 << 24;
constexpr int32_t kMaxDescribedScores = 1 << 23;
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

// For a head whose data holds each anchor's class, the number of classes comes from the options.
absl::Status PlanGivenClasses(const DetectOptions& options, DetectPlan& plan) {
  const auto thresholds = std::ssize(options.class_thresholds);
  const int64_t limit = options.num_classes.value_or(thresholds > 0 ? thresholds : kMaxClassIds);
  if (limit > kMaxClassIds)
    return Invalid("num_classes: expected at most ", kMaxClassIds, ", got ", limit);
  plan.layout.class_table = true;
  plan.shape.classes = plan.class_limit = static_cast<int32_t>(limit);
  TD_RETURN_IF_ERROR(PlanClassScores(options, plan));
  if (!plan.only_classes.empty()) plan.shape.classes = plan.only_classes.back() + 1;
  return absl::OkStatus();
}

absl::StatusOr<BoxCoder> CoderFor(BoxCoding coding, std::optional<Quad> factors) {
  if (coding == BoxCoding::kSsd) return MakeCoder(Coding::kSsd, factors);
  if (coding == BoxCoding::kRcnn) return MakeCoder(Coding::kRcnn, factors);
  return MakeCoder(Coding::kSqueezeDet, factors);
}

// Whether both read an anchor's box and scores alike. Keypoints and masks may follow those.
bool ReadAlike(const HeadDescription& own, const HeadDescription& stock) {
  const auto options = [](const HeadDescription& head) {
    return std::tie(head.layout, head.grouped_by_part, head.activation, head.background,
                    head.objectness, head.coding, head.box_per_class, head.max_per_level,
                    head.least_side, head.maps_before_suppression);
  };
  const bool has_extras = own.parts.back() == Part::kKeypoints || own.parts.back() == Part::kMask;
  const bool takes_extras =
      !stock.needs_anchors() && stock.Has(Part::kBox) && !stock.Has(Part::kAngle);
  return options(own) == options(stock) &&
         std::equal(own.parts.begin(), own.parts.end() - (has_extras && takes_extras ? 1 : 0),
                    stock.parts.begin(), stock.parts.end());
}

// The head of the enum whose scan reads these tensors, if there is one.
std::optional<Head> OwnScanOf(const DetectPlan& plan, const DetectInputs& inputs) {
  const bool plain = plan.dequantize.empty() && inputs.more_levels.empty() &&
                     inputs.objectness == nullptr && inputs.keypoints == nullptr &&
                     inputs.classes == nullptr && inputs.counts == nullptr;
  if (!plain) return std::nullopt;
  for (const Head head : {Head::kYolov8, Head::kYolov5, Head::kYoloObb, Head::kSsd,
                          Head::kSqueezeDet, Head::kRcnn, Head::kDetr}) {
    const HeadTraits& stock = TraitsOf(head);
    if (!ReadAlike(plan.description, stock.description)) continue;
    const bool same_operands = stock.takes_anchors == (inputs.anchors != nullptr) &&
                               stock.takes_boxes == (inputs.boxes != nullptr) &&
                               stock.takes_proposals == (inputs.proposals != nullptr);
    const bool boxes_in_rows =
        inputs.boxes == nullptr || plan.places.levels[0].places[kBoxSlot].value_stride == 1;
    if (same_operands && boxes_in_rows) return head;
  }
  return std::nullopt;
}

absl::StatusOr<Geometry> GeometryOf(const DetectOptions& options, const DetectPlan& plan) {
  Geometry geometry = options.geometry;
  geometry.input_size = plan.places.input_size;
  if (plan.places.anchors_from_grid && geometry.in_fractions()) {
    if (plan.description.coding == BoxCoding::kLtrb)
      return Invalid("box_units: expected pixels or strides for ltrb on a grid, got fractions");
    geometry.fractions = false;  // A grid's anchors are in pixels.
    if (geometry.resize == Resize::kFractions) geometry.resize = Resize::kStretch;
  }
  if (!plan.layout.rotated) return geometry;
  if (plan.description.maps_before_suppression)
    return Invalid("parts: expected no angle for this head");
  const bool stretched =
      geometry.resize == Resize::kStretch || geometry.resize == Resize::kFractions;
  const Size input = geometry.input_size.value_or(Size{1, 1});
  const auto is_distorted = [&](Size image) {
    return int64_t{image.width} * input.height != int64_t{image.height} * input.width;
  };
  if ((geometry.in_fractions() && input.width != input.height) ||
      (stretched && geometry.input_size && !geometry.scale &&
       std::ranges::any_of(geometry.image_sizes, is_distorted))) {
    return Invalid(
        "expected rotated boxes with one scale for both axes, since a stretched one is no "
        "rectangle");
  }
  return geometry;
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
  if (!plan.places.input_size && !plan.in_fractions) {
    return Invalid("input_size: expected the size that the protos cover, got none");
  }
  const TensorSpec& protos = inputs.protos->spec;
  const int rows_axis = plan.description.protos_layout == Layout::kChannelsFirst ? 2 : 1;
  if (Max(protos.dim(rows_axis), protos.dim(rows_axis + 1)) > kMaxMaskSide) {
    return WrongShape("protos", absl::StrCat("[B, M, H, W] with H, W <= ", kMaxMaskSide),
                      *inputs.protos);
  }
  const Size size = options.mask_size.value_or(ProtoSize(protos, plan.description.protos_layout));
  TD_RETURN_IF_ERROR(CheckSize("mask_size", size));
  if (Max(size.width, size.height) > kMaxMaskSide) {
    return Invalid("mask_size: expected sides of at most ", kMaxMaskSide, ", got ", size.width, "x",
                   size.height);
  }
  plan.mask_size = size;
  return absl::OkStatus();
}

absl::Status PlanTiles(const DetectOptions& options, const DetectInputs& inputs, DetectPlan& plan) {
  if (plan.in_fractions && options.geometry.image_sizes.empty()) {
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

DetectOptions::DetectOptions(Head head) : DetectOptions(TraitsOf(head)) {
  this->head = head;
  description.reset();
  on_mismatch = OnMismatch::kWarn;
}

DetectOptions::DetectOptions(const HeadTraits& traits)
    : head(Head::kYolov8),
      multi_label(traits.multi_label),
      suppress(traits.suppress),
      geometry(traits.geometry),
      coding_factors(traits.coding_factors),
      description(traits.description),
      on_mismatch(OnMismatch::kFail) {
  // The union of two rotated boxes is no rotated box.
  if (description->Has(Part::kAngle)) across_tiles.method = Suppression::kGreedy;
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
  plan.description =
      options.description ? *options.description : TraitsOf(options.head).description;
  const HeadDescription& head = plan.description;
  TD_ASSIGN_OR_RETURN(plan.places,
                      ResolveLayout(head, inputs, options.num_classes, options.geometry));
  TD_ASSIGN_OR_RETURN(plan.dequantize, CheckTypes(inputs, options.dequantize));
  const HeadShape& shape = plan.shape = plan.places.shape;
  TD_ASSIGN_OR_RETURN(plan.layout, MakeLayout(shape.images, shape.anchors, shape.classes));
  plan.layout.multi_label = options.multi_label;
  plan.layout.box_per_label = head.box_per_class;
  plan.layout.rotated = plan.places.extras == Part::kAngle;
  TD_ASSIGN_OR_RETURN(plan.rule, MakeRule(options.suppress, plan.layout));
  plan.layout.gaussian_reach = GaussianReach(plan.rule);
  if (head.max_per_level && *head.max_per_level < 0)
    return Invalid("max_per_level: expected 0 or more, or none, got ", *head.max_per_level);
  TD_RETURN_IF_ERROR(plan.places.Has(kClassSlot) ? PlanGivenClasses(options, plan)
                                                 : PlanClassScores(options, plan));
  TD_ASSIGN_OR_RETURN(plan.coder, CoderFor(head.coding, options.coding_factors));
  const std::optional<Head> scan = OwnScanOf(plan, inputs);
  plan.has_own_scan = scan.has_value();
  plan.head = scan.value_or(options.head);
  if (!scan && plan.places.scores > kMaxDescribedScores) {
    return Invalid("predictions: expected at most ", kMaxDescribedScores, " classes, got ",
                   plan.places.scores);
  }

  TD_ASSIGN_OR_RETURN(Geometry geometry, GeometryOf(options, plan));
  TD_ASSIGN_OR_RETURN(plan.maps, MakeImageMaps(geometry, shape.images));
  plan.input_size = geometry.input_size.value_or(Size{});
  plan.in_fractions = geometry.in_fractions();
  plan.images = plan.layout.images;
  plan.rows = plan.rule.max_detections;
  plan.on_mismatch = options.on_mismatch;
  if (options.on_mismatch != OnMismatch::kIgnore) {
    plan.expected = ExpectationsOf(plan, geometry);
    plan.warnings = ShapeMismatches(plan, geometry, options.num_classes.has_value());
    if (options.on_mismatch == OnMismatch::kFail && !plan.warnings.empty())
      return MismatchError(plan.warnings);
  }

  if (plan.places.extras == Part::kKeypoints) {
    plan.keypoints = static_cast<int32_t>(shape.extras / head.keypoint_values);
    if (geometry.resize == Resize::kLetterbox) geometry.resize = Resize::kExactLetterbox;
    TD_ASSIGN_OR_RETURN(plan.keypoint_maps, MakeImageMaps(geometry, shape.images));
  }
  TD_RETURN_IF_ERROR(PlanMasks(options, inputs, plan));
  if (inputs.tile_offsets != nullptr) TD_RETURN_IF_ERROR(PlanTiles(options, inputs, plan));
  return plan;
}

}  // namespace tensord::kernels
