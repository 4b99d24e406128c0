#include "tensord/kernels/image/image.h"

#include "tensord/engine/ops/arguments.h"
#include "tensord/kernels/arguments.h"
#include "tensord/kernels/elementwise/elementwise.h"
#include "tensord/kernels/layout/layout.h"

namespace tensord::engine {
namespace {

using kernels::StridedView;
using kernels::Temporary;

// x, y, width, height.
using Roi = std::array<int64_t, 4>;

struct Picture {
  StridedView Part() const {
    StridedView part(*image);
    if (!roi) return part;
    const auto [x, y, width, height] = *roi;
    const int rank = image->spec.rank();
    return part.Slice(rank - 3, y, height).Slice(rank - 2, x, width);
  }

  const TensorView* image;
  std::optional<Roi> roi;
  const TensorView* out;
};

absl::StatusOr<std::optional<Roi>> ReadRoi(const v1::LinearTransformOp& op, int index,
                                           const TensorView& image) {
  if (op.roi().empty()) return std::nullopt;
  if (op.roi_size() != 4 && op.roi_size() != int64_t{4} * op.images_size()) {
    return Invalid("roi: expected 4 values, or 4 for each image, got ", op.roi_size());
  }
  if (image.spec.rank() < 3) return kernels::WrongShape("images", "[..., H, W, C]", image);
  Roi roi;
  std::copy_n(op.roi().begin() + (op.roi_size() == 4 ? 0 : 4 * index), 4, roi.begin());
  const auto [x, y, width, height] = roi;
  if (std::min({x, y, width, height}) < 0 || width > image.spec.dim(-2) - x ||
      height > image.spec.dim(-3) - y) {
    return Invalid("roi: expected one within ", image.spec.dim(-2), "x", image.spec.dim(-3),
                   ", got ", width, "x", height, " at ", x, ",", y);
  }
  return roi;
}

// `count` matrices or offsets: one for all, one for each operand, or one for each image of a batch.
absl::Status CheckOneEach(const char* name, int64_t count, const std::vector<Picture>& pictures) {
  const TensorSpec& first = pictures[0].image->spec;
  const bool batch = pictures.size() == 1 && first.rank() > (pictures[0].roi ? 3 : 1);
  const int64_t images = batch ? first.dim(0) : std::ssize(pictures);
  if (count == 1 || count == images) return absl::OkStatus();
  return Invalid(name, ": expected one, or one for each of ", images, " images, got ", count);
}

// The tensor itself if the kernel can read it, and otherwise an f32 copy in `shape`.
absl::StatusOr<Temporary> Coefficients(Context& context, const TensorView& tensor,
                                       const Shape& shape) {
  if (ComputesInF32(tensor.spec.dtype()) && tensor.spec.shape() == shape) return Temporary{tensor};
  TD_ASSIGN_OR_RETURN(Temporary copy, kernels::MakeTemporary(context, DType::kF32, shape));
  TD_RETURN_IF_ERROR(kernels::Cast(context, Source(tensor, shape), copy));
  return copy;
}

absl::Status Transform(Context& context, const kernels::PixelTransform& transform,
                       const Picture& picture) {
  if (!picture.roi) return LinearTransform(context, transform, *picture.image, *picture.out);
  const StridedView part = picture.Part();
  TD_ASSIGN_OR_RETURN(const Temporary cropped,
                      kernels::MakeTemporary(context, picture.image->spec.dtype(), part.shape));
  TD_RETURN_IF_ERROR(Copy(context, part, StridedView(cropped)));
  return LinearTransform(context, transform, cropped, *picture.out);
}

absl::Status TransformAll(Context& context, const std::vector<Picture>& pictures,
                          const TensorView& matrix, const Term& offset) {
  const int64_t channels = matrix.spec.dim(-2);
  TD_ASSIGN_OR_RETURN(const Temporary matrices, Coefficients(context, matrix, matrix.spec.shape()));
  Temporary offsets;
  if (offset.tensor != nullptr) {
    const TensorSpec& spec = offset.tensor->spec;
    const Shape shape = spec.rank() == 2 ? Shape{spec.dim(0), channels} : Shape{channels};
    TD_ASSIGN_OR_RETURN(offsets, Coefficients(context, *offset.tensor, shape));
  }
  const kernels::PixelTransform all = {
      kernels::AsFloats(&matrices), matrix.spec.rank() == 3 ? matrix.spec.dim(0) : 1,
      kernels::AsFloats(&offsets), offsets.spec.rank() == 2 ? offsets.spec.dim(0) : 1,
      offset.number.as<float>()};
  if (pictures.size() == 1) return Transform(context, all, pictures[0]);
  for (int64_t i = 0; i < std::ssize(pictures); ++i) {
    kernels::PixelTransform own = all;
    if (std::exchange(own.matrix_count, 1) > 1) {
      own.matrices = all.matrices.From(i * channels * matrix.spec.dim(-1));
    }
    if (std::exchange(own.offset_count, 1) > 1) own.offsets = all.offsets.From(i * channels);
    TD_RETURN_IF_ERROR(Transform(context, own, pictures[i]));
  }
  return absl::OkStatus();
}

absl::Status CheckOffset(const Term& offset, int64_t channels,
                         const std::vector<Picture>& pictures) {
  if (offset.tensor == nullptr || offset.tensor->spec.rank() == 0) return absl::OkStatus();
  const TensorSpec& spec = offset.tensor->spec;
  if (spec.rank() > 2 || (spec.dim(-1) != channels && spec.dim(-1) != 1)) {
    return kernels::WrongShape("offset", absl::StrCat("[", channels, "] or [B, ", channels, "]"),
                               *offset.tensor);
  }
  return CheckOneEach("offset", spec.rank() == 2 ? spec.dim(0) : 1, pictures);
}

}  // namespace

absl::StatusOr<Kernel> Bind(const v1::LinearTransformOp& op, Binder& binder) {
  if (op.images().empty()) return Invalid("images: expected one or more, got none");
  TD_ASSIGN_OR_RETURN(const TensorView* matrix, binder.Input("matrix", op.matrix()));
  if (matrix->spec.rank() < 2 || matrix->spec.rank() > 3) {
    return kernels::WrongShape("matrix", "[out, in] or [B, out, in]", *matrix);
  }
  const int64_t in_channels = matrix->spec.dim(-1);
  TD_ASSIGN_OR_RETURN(const Term offset, Term::Bind(binder, "offset", op.offset(), 0));
  std::vector<Picture> pictures;
  for (int i = 0; i < op.images_size(); ++i) {
    Picture& picture = pictures.emplace_back();
    TD_ASSIGN_OR_RETURN(picture.image, binder.Input("images", op.images(i)));
    const TensorSpec& spec = picture.image->spec;
    if (spec.rank() == 0 || spec.dim(-1) != in_channels) {
      return kernels::WrongShape("images", absl::StrCat("[..., ", in_channels, "]"),
                                 *picture.image);
    }
    TD_ASSIGN_OR_RETURN(picture.roi, ReadRoi(op, i, *picture.image));
    TD_ASSIGN_OR_RETURN(const DType dtype, ReadPlainType(op.dtype(), spec.dtype()));
    Shape shape = picture.Part().shape;
    shape.back() = matrix->spec.dim(-2);
    TD_ASSIGN_OR_RETURN(picture.out, binder.Result(dtype, shape));
    binder.AddWork(picture.out->spec, 2 * static_cast<double>(in_channels));
  }
  TD_RETURN_IF_ERROR(
      CheckOneEach("matrix", matrix->spec.rank() == 3 ? matrix->spec.dim(0) : 1, pictures));
  TD_RETURN_IF_ERROR(CheckOffset(offset, matrix->spec.dim(-2), pictures));
  // A matrix or an offset for each image could not be shared by a batch.
  const bool alike =
      matrix->spec.rank() == 2 && (!offset.tensor || offset.tensor->spec.rank() <= 1);
  const TensorView* images = pictures[0].image;
  if (alike && pictures.size() == 1 && images->spec.rank() > (op.roi().empty() ? 1 : 3)) {
    binder.AllowBatching({{images}});
  }
  return [=](Context& context) { return TransformAll(context, pictures, *matrix, offset); };
}

absl::StatusOr<Kernel> Bind(const v1::VisualizeActivationOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("activations", op.activations()));
  bool dimension_major = false;
  TD_RETURN_IF_ERROR(ReadEnum("layout", op.layout(), dimension_major));
  TD_ASSIGN_OR_RETURN(const int axis,
                      ReadAxis("activations", dimension_major ? 0 : -1, input->spec.rank()));
  const int64_t dimensions = input->spec.dim(axis);
  if (op.dimension() < -dimensions || op.dimension() >= dimensions) {
    return Invalid("dimension: expected one of ", dimensions, ", got ", op.dimension());
  }
  const int64_t dimension = op.dimension() + (op.dimension() < 0 ? dimensions : 0);
  const int channels = op.has_channels() ? op.channels() : 3;
  if (channels < 1) return Invalid("channels: expected 1 or more, got ", channels);
  Shape shape = input->spec.shape();
  shape.erase(shape.begin() + axis);
  shape.push_back(channels);
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(DType::kF32, shape));
  const int64_t first = dimension * (dimension_major ? input->spec.elements() / dimensions : 1);
  const int64_t stride = dimension_major ? 1 : dimensions;
  return [=](Context& context) {
    return kernels::VisualizeActivation(context, *input, first, stride, *out);
  };
}

}  // namespace tensord::engine
