#include "tensord/kernels/boxes/scored_boxes.h"

#include "tensord/kernels/arguments.h"
#include "tensord/kernels/context.h"

namespace tensord::kernels {

absl::Status ScoredBoxInputs::Check(BoxFormat format) const {
  if (format == BoxFormat::kCxcywha) {
    return Invalid("box_format: expected an upright one, got cxcywha; convert the boxes first");
  }
  const TensorSpec& spec = boxes->spec;
  if (spec.rank() < 2 || spec.rank() > 3 || spec.dim(-1) != 4) {
    return WrongShape("boxes", "[N, 4] or [B, N, 4]", *boxes);
  }
  if (rows() > kMostBoxes || images() > kMaxImages) {
    return Invalid("boxes: expected at most ", kMaxImages, " images of ", kMostBoxes,
                   " boxes, got ", ShapeText(spec.shape()));
  }
  const Shape each(spec.shape().begin(), spec.shape().end() - 1);
  TD_RETURN_IF_ERROR(CheckFloats("boxes", *boxes));
  TD_RETURN_IF_ERROR(CheckFloats("scores", *scores));
  TD_RETURN_IF_ERROR(CheckShape("scores", *scores, each));
  if (classes != nullptr) TD_RETURN_IF_ERROR(CheckShape("classes", *classes, each));
  if (counts == nullptr) return absl::OkStatus();
  TD_RETURN_IF_ERROR(CheckIntegers("counts", *counts));
  return CheckShape("counts", *counts, {images()});
}

absl::StatusOr<std::vector<ScoredBox>> ScoredBoxInputs::Read(int64_t image,
                                                             BoxFormat format) const {
  const int64_t count = counts != nullptr ? AsIntegers(counts)[image] : rows();
  if (count < 0 || count > rows()) {
    return Invalid("counts: expected 0 to ", rows(), ", got ", count);
  }
  const Floats all_boxes = AsFloats(boxes);
  const Floats all_scores = AsFloats(scores);
  std::vector<ScoredBox> read(count);
  for (int64_t i = 0, row = image * rows(); i < count; ++i, ++row) {
    read[i] = {Ordered(ToCorners(QuadAt(all_boxes, 4 * row), format)), all_scores[row], 0};
    if (classes == nullptr) continue;
    const double id = NumberAt(classes->data, classes->spec.dtype(), row);
    if (!(id >= INT32_MIN && id <= INT32_MAX && id == static_cast<int32_t>(id))) {
      return Invalid("classes: expected whole numbers of 32 bits, got ", id);
    }
    read[i].class_id = static_cast<int32_t>(id);
  }
  return read;
}

}  // namespace tensord::kernels
