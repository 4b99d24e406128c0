#include "tensord/client/anchor_filter.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstring>
#include <optional>

#include <google/protobuf/util/field_mask_util.h>

#include "tensord/core/element.h"
#include "tensord/proto/convert.h"

namespace tensord::internal {
namespace {

using Indices = std::vector<int32_t>;
using Fields = std::vector<const google::protobuf::FieldDescriptor*>;

// Where a head keeps its scores. An anchor is sent if any of its scores reaches the threshold. The
// client does not link the kernels, so the code below repeats some of kernels/detect/heads/, and
// tests check that the two agree.
struct Layout {
  bool planes = false;  // [B, values, A], or else [B, A, values].
  int64_t anchors = 0;
  int64_t values = 0;
  int64_t first_score = 4;
  int64_t scores = 0;
};

// The number of yolo-seg's mask coefficients, if the request shows it.
std::optional<int64_t> MaskCoefficients(const v1::DetectOp& op) {
  if (!op.has_protos()) return 32;
  const v1::Operand& protos = op.protos();
  const auto& shape = protos.has_shared() ? protos.shared().shape() : protos.tensor().shape();
  return shape.size() == 4 && shape[1] > 0 ? std::optional(shape[1]) : std::nullopt;
}

// The number of classes in a head with `values` values per anchor. It is below 1 if this kind of
// head is not filtered, or cannot have that many values.
int64_t ClassesOf(const v1::DetectOp& op, int64_t values) {
  switch (op.head()) {
    case v1::HEAD_YOLOV8:
    case v1::HEAD_SSD:
      return values - 4;
    case v1::HEAD_YOLOV5:
    case v1::HEAD_YOLO_OBB:
      return values - 5;
    case v1::HEAD_YOLO_SEG:
      return values - 4 - std::min(MaskCoefficients(op).value_or(values), values);
    case v1::HEAD_YOLO_POSE: {
      const int64_t classes = op.has_num_classes() ? op.num_classes() : 1;
      const int64_t extras = values - 4 - classes;
      return extras >= 3 && extras % 3 == 0 ? classes : 0;
    }
    default:
      return 0;
  }
}

// Returns nullopt if the head cannot be filtered. That includes a shape that the server may refuse,
// so that the server's error quotes the caller's shape and not the filtered one.
std::optional<Layout> LayoutOf(const v1::DetectOp& op, const TensorSpec& spec) {
  if (spec.rank() != 3 || spec.elements() == 0 || !ComputesInF32(spec.dtype())) return std::nullopt;
  Layout layout = {.planes = op.head() != v1::HEAD_YOLOV5 && op.head() != v1::HEAD_SSD};
  layout.anchors = spec.dim(layout.planes ? 2 : 1);
  layout.values = spec.dim(layout.planes ? 1 : 2);
  layout.scores = ClassesOf(op, layout.values);
  // With more classes than this, and fewer anchors, a head looks transposed to the server.
  constexpr int64_t kPlausibleClasses = 2000;
  const bool classes_fit =
      op.has_num_classes() ? layout.scores == op.num_classes() : layout.scores <= kPlausibleClasses;
  if (layout.scores < 1 || !classes_fit || layout.anchors > INT_MAX) return std::nullopt;
  if (op.head() == v1::HEAD_YOLOV5) layout.scores = 1;  // The objectness must pass by itself.
  if (op.head() != v1::HEAD_SSD) return layout;
  const absl::StatusOr<TensorSpec> priors = SpecFromProto(op.anchors().tensor());
  if (!priors.ok() || priors->shape() != Shape{layout.anchors, 4} || IsPacked(priors->dtype())) {
    return std::nullopt;
  }
  ++layout.first_score;  // Past the background.
  --layout.scores;
  return layout;
}

// Options that describe the head change where its scores are, and what they mean.
bool DescribesHead(const v1::DetectOp& op, const Fields& given) {
  const auto describes = [](const google::protobuf::FieldDescriptor* field) {
    return field->number() >= v1::DetectOp::kObjectnessFieldNumber &&
           field->number() <= v1::DetectOp::kMaxPerLevelFieldNumber &&
           field->number() != v1::DetectOp::kBoxUnitsFieldNumber;
  };
  return op.has_boxes() || op.has_proposals() ||
         (op.has_protos() && op.head() != v1::HEAD_YOLO_SEG) ||
         std::ranges::any_of(given, describes);
}

// A YOLO head's anchor count is a multiple of this at any input size, since its three levels have
// 16, 4 and 1 cells for each cell of the coarsest level. The server warns if the count is such a
// multiple but does not match the input size.
constexpr int64_t kYoloCells = 21;

bool MayBeOfAnotherSize(const v1::DetectOp& op, int64_t anchors) {
  constexpr int64_t kCoarsest = 32;
  const int64_t cells = op.has_input_size() ? (op.input_size().width() / kCoarsest) *
                                                  (op.input_size().height() / kCoarsest)
                                            : 20 * int64_t{20};
  return op.head() != v1::HEAD_SSD && anchors % kYoloCells == 0 &&
         anchors / kYoloCells != cells * (op.head() == v1::HEAD_YOLOV5 ? 3 : 1);
}

// 0 if there is none.
float LowestThreshold(const v1::DetectOp& op) {
  if (!op.class_thresholds().empty()) return std::ranges::min(op.class_thresholds());
  if (op.has_score_threshold()) return op.score_threshold().value();
  return op.head() == v1::HEAD_SSD ? 0.5F : 0.25F;
}

// Tests whether a float of any width reaches a positive threshold, by comparing their bits as
// integers. A NaN passes, so that the server can count it as invalid.
template <typename Bits>
struct Reaches {
  Bits operator()(Bits score) const {
    return (score >= least) | ((score & std::numeric_limits<Bits>::max()) > infinity);
  }

  Bits least;
  Bits infinity;
};

Reaches<int16_t> ForHalves(float (*widen)(uint16_t), int16_t infinity, float threshold) {
  int16_t least = 0;
  for (int bit = 1 << 14; bit > 0; bit >>= 1) {
    if (least + bit <= infinity && widen(least + bit - 1) < threshold) {
      least = static_cast<int16_t>(least + bit);
    }
  }
  return {least, infinity};
}

// Returns the anchors that pass in any of the `images`, which are consecutive in `data`.
template <typename Bits>
Indices Passing(const char* data, int64_t images, const Layout& layout, Reaches<Bits> reaches) {
  const auto [planes, anchors, values, first_score, scores] = layout;
  std::vector<Bits> passes(anchors);
  for (int64_t image = 0; image < images; ++image) {
    const Bits* head = reinterpret_cast<const Bits*>(data) + image * anchors * values;
    for (int64_t score = 0; planes && score < scores; ++score) {
      const Bits* plane = head + (first_score + score) * anchors;
      for (int64_t anchor = 0; anchor < anchors; ++anchor) passes[anchor] |= reaches(plane[anchor]);
    }
    for (int64_t anchor = 0; !planes && anchor < anchors; ++anchor) {
      const Bits* row = head + anchor * values + first_score;
      Bits any = 0;
      for (int64_t score = 0; score < scores; ++score) any |= reaches(row[score]);
      passes[anchor] |= any;
    }
  }
  Indices passing;
  for (int32_t anchor = 0; anchor < anchors; ++anchor) {
    if (passes[anchor] != 0) passing.push_back(anchor);
  }
  return passing;
}

Indices Passing(const char* data, DType dtype, int64_t images, const Layout& layout, float least) {
  if (dtype == DType::kF32) {
    return Passing(data, images, layout,
                   Reaches<int32_t>{std::bit_cast<int32_t>(least), 0x7F800000});
  }
  return Passing(data, images, layout,
                 dtype == DType::kF16 ? ForHalves(F16ToFloat, 0x7C00, least)
                                      : ForHalves(BF16ToFloat, 0x7F80, least));
}

// All the images of a batch need the same number of anchors, so this pads a list with anchors that
// cannot pass.
void PadTo(size_t count, Indices& anchors) {
  const size_t passing = anchors.size();
  size_t next = 0;
  for (int32_t anchor = 0; anchors.size() < count; ++anchor) {
    if (next < passing && anchors[next] == anchor) {
      ++next;
    } else {
      anchors.push_back(anchor);
    }
  }
}

// Gathers along `axis`. `lists` has one list of indices for each index of the first axis, or a
// single list for the whole tensor.
v1::Tensor Gather(const v1::Tensor& whole, int axis, std::span<const Indices> lists) {
  v1::Tensor part;
  part.set_dtype(whole.dtype());
  *part.mutable_shape() = whole.shape();
  part.set_shape(axis, std::ssize(lists[0]));
  int64_t unit = BlockBytes(static_cast<DType>(whole.dtype()));
  for (int inner = axis + 1; inner < whole.shape_size(); ++inner) unit *= whole.shape(inner);
  const int64_t line_bytes = unit * whole.shape(axis);
  const int64_t lines = std::ssize(whole.data()) / line_bytes;
  part.mutable_data()->resize(lines * part.shape(axis) * unit);
  char* to = part.mutable_data()->data();
  for (int64_t line = 0; line < lines; ++line) {
    for (const int32_t index : lists[line / (lines / std::ssize(lists))]) {
      std::memcpy(to, whole.data().data() + line * line_bytes + index * unit, unit);
      to += unit;
    }
  }
  return part;
}

void CopyAllButPredictions(const v1::DetectOp& op, const Fields& given, v1::DetectOp& copy) {
  using google::protobuf::util::FieldMaskUtil;
  google::protobuf::FieldMask mask;
  for (const auto* field : given) {
    if (field->number() != v1::DetectOp::kPredictionsFieldNumber) mask.add_paths(field->name());
  }
  FieldMaskUtil::MergeMessageTo(op, mask, {}, &copy);
}

}  // namespace

bool AnchorFilter::Apply(const v1::DetectRequest& request, v1::DetectRequest& fewer) {
  const v1::DetectOp& op = request.op();
  const v1::Tensor& head = op.predictions().tensor();
  const absl::StatusOr<TensorSpec> spec = SpecFromProto(head);
  const float least = LowestThreshold(op);
  if (!spec.ok() || !request.store_as().empty() || !(least > 0)) return false;
  const std::optional<Layout> layout = LayoutOf(op, *spec);
  if (!layout || MayBeOfAnotherSize(op, layout->anchors)) return false;
  Fields given;
  v1::DetectOp::GetReflection()->ListFields(op, &given);
  if (DescribesHead(op, given)) return false;

  // The images of an SSD head share one list of anchors.
  const bool shared = op.head() == v1::HEAD_SSD;
  const int64_t images = spec->dim(0);
  std::vector<Indices> lists;
  size_t most = 1;
  for (int64_t image = 0; image < (shared ? 1 : images); ++image) {
    lists.push_back(Passing(head.data().data() + spec->bytes() / images * image, spec->dtype(),
                            shared ? images : 1, *layout, least));
    most = std::max(most, lists.back().size());
  }
  if (most % kYoloCells == 0) ++most;
  // If more than half of the anchors pass, gathering them costs more than sending them all.
  if (static_cast<int64_t>(most) > layout->anchors / 2) return false;
  for (Indices& list : lists) PadTo(most, list);

  if (request.has_tracking()) *fewer.mutable_tracking() = request.tracking();
  v1::DetectOp& sent = *fewer.mutable_op();
  CopyAllButPredictions(op, given, sent);
  // Without this, a head with few anchors could look like another kind of head to the server.
  sent.set_num_classes(static_cast<int32_t>(ClassesOf(op, layout->values)));
  *sent.mutable_predictions()->mutable_tensor() = Gather(head, layout->planes ? 2 : 1, lists);
  if (shared) *sent.mutable_anchors()->mutable_tensor() = Gather(op.anchors().tensor(), 0, lists);
  sent_ = std::move(lists);
  return true;
}

void AnchorFilter::Restore(v1::DetectResponse& response) const {
  for (int image = 0; !sent_.empty() && image < response.images_size(); ++image) {
    v1::Detections& found = *response.mutable_images(image);
    for (int i = 0; i < found.anchors_size(); ++i) {
      const Indices& sent = sent_[(found.tiles().empty() ? image : found.tiles(i)) % sent_.size()];
      found.set_anchors(i, sent.at(found.anchors(i)));
    }
  }
}

void AnchorFilter::Restore(v1::JobResult& result) const {
  if (result.has_detect()) Restore(*result.mutable_detect());
}

}  // namespace tensord::internal
