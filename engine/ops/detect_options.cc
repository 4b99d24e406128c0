#include "tensord/engine/ops/detect_options.h"

#include "tensord/engine/ops/attributes.h"
#include "tensord/proto/op_text.h"

namespace tensord::engine {
namespace {

using kernels::BoxCoding;
using kernels::HeadDescription;
using kernels::Resize;

// Whether the op uses only fields and heads that the first release had.
bool HasOnlyReleasedFields(const v1::DetectOp& op) {
  const bool has_operands = op.has_objectness() || op.has_keypoints() || op.has_classes() ||
                            op.has_counts() || op.more_predictions_size() > 0;
  const std::initializer_list<int> enums = {op.layout(),          op.activation(), op.background(),
                                            op.objectness_rule(), op.box_coding(), op.box_units(),
                                            op.protos_layout(),   op.resize()};
  const bool has_enums = std::ranges::any_of(enums, std::identity());
  const bool has_numbers = op.has_dfl_bins() || op.has_grid_offset() || op.has_anchors_per_cell() ||
                           op.has_keypoint_values() || op.has_max_per_level() || op.has_scale_y();
  const bool has_lists =
      op.parts_size() + op.strides_size() + op.anchor_shapes_size() + op.dequantize_size() > 0;
  return op.head() <= v1::HEAD_DETR && !has_operands && !has_enums && !has_numbers && !has_lists;
}

template <typename Pair>
absl::Status ReadPairs(const char* name, const google::protobuf::RepeatedField<float>& values,
                       std::vector<Pair>& pairs) {
  if (values.size() % 2 != 0)
    return Invalid(name, ": expected pairs of numbers, got ", values.size(), " numbers");
  if (!values.empty()) pairs.clear();
  for (int i = 0; i < values.size(); i += 2) pairs.push_back({values[i], values[i + 1]});
  return absl::OkStatus();
}

absl::Status ReadParts(const v1::DetectOp& op, HeadDescription& head) {
  using kernels::Part;
  if (op.parts_size() > v1::Part_MAX)
    return Invalid("parts: expected each at most once, got ", op.parts_size());
  if (!op.parts().empty()) head.parts.clear();
  for (const int part : op.parts()) {
    TD_ASSIGN_OR_RETURN(head.parts.emplace_back(),
                        RequiredEnum<Part>("parts", static_cast<v1::Part>(part)));
  }
  if (!op.parts().empty() || head.Has(Part::kKeypoints) || head.Has(Part::kMask) ||
      head.Has(Part::kAngle))
    return absl::OkStatus();
  // These two options say that the usual parts are followed by another.
  if (op.has_protos()) {
    head.parts.push_back(Part::kMask);
  } else if (op.has_keypoint_values() && !op.has_keypoints()) {
    head.parts.push_back(Part::kKeypoints);
  }
  return absl::OkStatus();
}

absl::Status ReadGrid(const v1::DetectOp& op, kernels::AnchorGrid& grid) {
  if (op.strides_size() > kernels::kMaxHeadLevels) {
    return Invalid("strides: expected at most ", kernels::kMaxHeadLevels, ", got ",
                   op.strides_size());
  }
  if (!op.strides().empty()) grid.strides.assign(op.strides().begin(), op.strides().end());
  if (op.has_grid_offset()) grid.offset = op.grid_offset();
  if (op.has_anchors_per_cell()) grid.per_cell = op.anchors_per_cell();
  if (op.has_anchors()) grid.shapes.clear();
  return ReadPairs("anchor_shapes", op.anchor_shapes(), grid.shapes);
}

absl::Status ReadDescription(const v1::DetectOp& op, HeadDescription& head) {
  TD_RETURN_IF_ERROR(ReadEnum("layout", op.layout(), head.layout));
  TD_RETURN_IF_ERROR(ReadParts(op, head));
  TD_RETURN_IF_ERROR(ReadEnum("activation", op.activation(), head.activation));
  TD_RETURN_IF_ERROR(ReadEnum("background", op.background(), head.background));
  TD_RETURN_IF_ERROR(ReadEnum("objectness_rule", op.objectness_rule(), head.objectness));
  TD_RETURN_IF_ERROR(ReadEnum("box_coding", op.box_coding(), head.coding));
  TD_RETURN_IF_ERROR(ReadEnum("protos_layout", op.protos_layout(), head.protos_layout));
  if (op.has_dfl_bins()) head.dfl_bins = op.dfl_bins();
  if (op.has_keypoint_values()) head.keypoint_values = op.keypoint_values();
  if (op.has_max_per_level()) head.max_per_level = ValueOrNone(op.max_per_level());
  return ReadGrid(op, head.grid);
}

absl::Status ReadUnitsAndResize(const v1::DetectOp& op, HeadDescription& head,
                                kernels::Geometry& geometry) {
  geometry.fractions = geometry.in_fractions();
  if (geometry.resize == Resize::kFractions) geometry.resize = Resize::kStretch;
  TD_RETURN_IF_ERROR(ReadResize(op.resize(), geometry.resize));
  if (op.has_scale_y()) geometry.scale_y = op.scale_y();

  int units = -1;
  TD_RETURN_IF_ERROR(ReadEnum("box_units", op.box_units(), units));
  if (units < 0) return absl::OkStatus();
  geometry.fractions = op.box_units() == v1::BOX_UNITS_FRACTIONS;
  head.in_anchor_sizes = op.box_units() == v1::BOX_UNITS_STRIDES;
  const bool is_in_strides = head.coding == BoxCoding::kDfl || head.coding == BoxCoding::kCellExp;
  if (head.in_anchor_sizes && head.coding != BoxCoding::kLtrb && !is_in_strides) {
    return Invalid("box_units: expected strides only with the codings ltrb, dfl and cell-exp");
  }
  if (is_in_strides && !head.in_anchor_sizes && !op.has_anchors()) {
    return Invalid("box_units: expected strides, which the codings dfl and cell-exp are in");
  }
  if (op.box_units() != v1::BOX_UNITS_SOURCE) return absl::OkStatus();
  if (geometry.scale || geometry.pad)
    return Invalid("scale and pad: expected none, since the boxes are in source pixels");
  geometry.scale = 1;
  geometry.pad = kernels::Point{};
  return absl::OkStatus();
}

absl::Status ReadSelection(const v1::DetectOp& op, kernels::DetectOptions& options) {
  kernels::SuppressOptions& suppress = options.suppress;
  TD_RETURN_IF_ERROR(ReadSuppressOptions(op, suppress));
  suppress.class_agnostic &= !op.no_class_agnostic();
  suppress.score_inclusive &= !op.no_score_inclusive();
  suppress.plus_one &= !op.no_plus_one();
  if (op.has_multi_label()) options.multi_label = op.multi_label();
  options.only_classes.assign(op.only_classes().begin(), op.only_classes().end());
  options.class_thresholds.assign(op.class_thresholds().begin(), op.class_thresholds().end());

  kernels::SuppressOptions& tiles = options.across_tiles;
  if (options.description->Has(kernels::Part::kAngle)) tiles.method = kernels::Suppression::kGreedy;
  TD_RETURN_IF_ERROR(ReadEnum("tile_suppression", op.tile_suppression(), tiles.method));
  TD_RETURN_IF_ERROR(ReadOverlap("tile_overlap", op.tile_overlap(), tiles));
  if (op.has_tile_threshold()) tiles.iou_threshold = op.tile_threshold();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<const kernels::HeadTraits*> TraitsOf(v1::Head head) {
  static const auto* const by_number = [] {
    auto* all = new std::array<const kernels::HeadTraits*, v1::Head_MAX>;
    for (int i = 0; i < v1::Head_MAX; ++i)
      (*all)[i] = kernels::FindHead(ChoiceName(*v1::Head_descriptor()->value(i + 1)));
    return all;
  }();
  TD_ASSIGN_OR_RETURN(const int index, RequiredEnum<int>("head", head));
  if ((*by_number)[index] == nullptr)
    return absl::UnimplementedError("head: no file in kernels/detect/heads has it");
  return (*by_number)[index];
}

absl::StatusOr<kernels::DetectOptions> ReadDetectOptions(const v1::DetectOp& op) {
  TD_ASSIGN_OR_RETURN(const kernels::HeadTraits* traits, TraitsOf(op.head()));
  kernels::DetectOptions options(*traits);
  HeadDescription& head = *options.description;
  TD_RETURN_IF_ERROR(ReadDescription(op, head));
  TD_RETURN_IF_ERROR(ReadSelection(op, options));
  TD_RETURN_IF_ERROR(ReadGeometry(op, options.geometry));
  TD_RETURN_IF_ERROR(ReadUnitsAndResize(op, head, options.geometry));
  TD_RETURN_IF_ERROR(ReadPairs("dequantize", op.dequantize(), options.dequantize));
  TD_ASSIGN_OR_RETURN(const auto factors, ReadCodingFactors(op, head.coding == BoxCoding::kSsd,
                                                            head.coding == BoxCoding::kRcnn));
  if (factors || head.coding != traits->description.coding) options.coding_factors = factors;
  if (op.has_num_classes()) options.num_classes = op.num_classes();
  if (op.has_mask_size()) options.mask_size = FromProto(op.mask_size());
  if (op.has_check()) {
    options.on_mismatch = op.check() ? kernels::OnMismatch::kFail : kernels::OnMismatch::kIgnore;
  } else if (HasOnlyReleasedFields(op)) {
    options.on_mismatch = kernels::OnMismatch::kWarn;
  }
  return options;
}

}  // namespace tensord::engine
