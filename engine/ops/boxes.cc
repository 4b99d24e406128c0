// The ops that treat each box, or each pair of boxes, by itself.
#include "tensord/engine/ops/attributes.h"
#include "tensord/engine/ops/op.h"
#include "tensord/kernels/arguments.h"
#include "tensord/kernels/boxes/box_ops.h"
#include "tensord/kernels/detect/heads.h"
#include "tensord/kernels/for_each.h"

namespace tensord::engine {
namespace {

using kernels::AsFloats;
using kernels::BoxFormat;
using kernels::Coding;
using kernels::Context;
using kernels::Geometry;
using kernels::WrongShape;

absl::StatusOr<BoxFormat> ReadFormat(const char* name, v1::BoxFormat value,
                                     BoxFormat format = BoxFormat::kXyxy) {
  TD_RETURN_IF_ERROR(ReadEnum(name, value, format));
  return format;
}

absl::StatusOr<BoxFormat> ReadUprightFormat(const char* name, v1::BoxFormat value,
                                            BoxFormat fallback = BoxFormat::kXyxy) {
  if (value == v1::BOX_FORMAT_CXCYWHA)
    return Invalid(name, ": expected an upright format, got cxcywha");
  return ReadFormat(name, value, fallback);
}

absl::StatusOr<const TensorView*> BindBoxes(Binder& binder, const char* name,
                                            const v1::Operand& operand, BoxFormat format) {
  TD_ASSIGN_OR_RETURN(const TensorView* boxes, binder.Input(name, operand));
  TD_RETURN_IF_ERROR(kernels::CheckFloats(name, *boxes));
  const int values = kernels::BoxValues(format);
  if (boxes->spec.rank() < 2 || boxes->spec.rank() > 3 || boxes->spec.dim(-1) != values) {
    return WrongShape(name, absl::StrCat("[N, ", values, "] or [B, N, ", values, "]"), *boxes);
  }
  return boxes;
}

int64_t Images(const TensorSpec& boxes) { return boxes.rank() == 3 ? boxes.dim(0) : 1; }

absl::StatusOr<Kernel> BindTransform(Binder& binder, const v1::Operand& operand, BoxFormat from,
                                     BoxFormat to, const Geometry& geometry) {
  TD_ASSIGN_OR_RETURN(const TensorView* boxes, BindBoxes(binder, "boxes", operand, from));
  TD_ASSIGN_OR_RETURN(const auto maps, kernels::MakeImageMaps(geometry, Images(boxes->spec)));
  Shape shape = boxes->spec.shape();
  shape.back() = 4;
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Output({"boxes", DType::kF32, shape}));
  if (boxes->spec.rank() == 3) binder.AllowBatching({{boxes}, "image_size"});
  return [=](Context& context) -> absl::Status {
    kernels::Buffer storage;
    TD_ASSIGN_OR_RETURN(const auto lookup, kernels::MakeLookup(context, maps, storage));
    return kernels::ForEach(context, out->spec.elements() / 4,
                            kernels::TransformBoxes{AsFloats(boxes), from, to, lookup,
                                                    boxes->spec.dim(-2), out->as<kernels::Quad>()});
  };
}

absl::StatusOr<kernels::BoxCoder> ReadCoder(const v1::DecodeBoxesOp& op) {
  TD_ASSIGN_OR_RETURN(const Coding coding, RequiredEnum<Coding>("coding", op.coding()));
  TD_ASSIGN_OR_RETURN(const auto factors,
                      ReadCodingFactors(op, coding == Coding::kSsd, coding == Coding::kRcnn));
  TD_ASSIGN_OR_RETURN(kernels::BoxCoder coder, kernels::MakeCoder(coding, factors));
  if (op.has_max_size_delta()) {
    TD_RETURN_IF_ERROR(kernels::CheckFinite("max_size_delta", op.max_size_delta().value()));
    coder.max_size_delta = ValueOrNone(op.max_size_delta()).value_or(kernels::kInfinity);
  }
  return coder;
}

Geometry GeometryOf(Coding coding) {
  constexpr kernels::Head kHeads[] = {kernels::Head::kSqueezeDet, kernels::Head::kSsd,
                                      kernels::Head::kRcnn};
  return kernels::TraitsOf(kHeads[static_cast<int>(coding)]).geometry;
}

}  // namespace

absl::StatusOr<Kernel> Bind(const v1::DecodeBoxesOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const kernels::BoxCoder coder, ReadCoder(op));
  TD_ASSIGN_OR_RETURN(const BoxFormat format,
                      ReadUprightFormat("anchor_format", op.anchor_format(), BoxFormat::kCxcywh));
  TD_ASSIGN_OR_RETURN(const TensorView* deltas, binder.Input("deltas", op.deltas()));
  TD_RETURN_IF_ERROR(kernels::CheckFloats("deltas", *deltas));
  const TensorSpec& spec = deltas->spec;
  if (spec.rank() < 2 || spec.rank() > 3 || spec.dim(-1) == 0 || spec.dim(-1) % 4 != 0) {
    return WrongShape("deltas", "[A, 4C] or [B, A, 4C]", *deltas);
  }
  TD_ASSIGN_OR_RETURN(const TensorView* anchors,
                      BindBoxes(binder, "anchors", op.anchors(), format));
  const Shape shared = {spec.dim(-2), 4};
  const Shape each = {Images(spec), spec.dim(-2), 4};
  if (anchors->spec.shape() != shared && anchors->spec.shape() != each) {
    return WrongShape("anchors", absl::StrCat(ShapeText(shared), " or ", ShapeText(each)),
                      *anchors);
  }
  Geometry geometry = GeometryOf(coder.coding);
  TD_RETURN_IF_ERROR(ReadGeometry(op, geometry));
  TD_ASSIGN_OR_RETURN(const auto maps, kernels::MakeImageMaps(geometry, Images(spec)));
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Output({"boxes", DType::kF32, spec.shape()}));
  if (spec.rank() == 3) {
    binder.AllowBatching({{deltas, anchors->spec.rank() == 3 ? anchors : nullptr}, "image_size"});
  }
  return [=](Context& context) -> absl::Status {
    kernels::Buffer storage;
    TD_ASSIGN_OR_RETURN(const auto lookup, kernels::MakeLookup(context, maps, storage));
    const int64_t per_anchor = out->spec.dim(-1) / 4;
    return kernels::ForEach(context, out->spec.elements() / 4,
                            kernels::DecodeBoxes{.deltas = AsFloats(deltas),
                                                 .anchors = AsFloats(anchors),
                                                 .anchor_format = format,
                                                 .coder = coder,
                                                 .maps = lookup,
                                                 .boxes_per_image = out->spec.dim(-2) * per_anchor,
                                                 .boxes_per_anchor = per_anchor,
                                                 .anchor_count = anchors->spec.elements() / 4,
                                                 .out = out->as<kernels::Box>()});
  };
}

absl::StatusOr<Kernel> Bind(const v1::ConvertBoxesOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const BoxFormat from, ReadFormat("from_format", op.from_format()));
  TD_ASSIGN_OR_RETURN(const BoxFormat to, ReadUprightFormat("to_format", op.to_format()));
  return BindTransform(binder, op.boxes(), from, to, {});
}

absl::StatusOr<Kernel> Bind(const v1::ClipBoxesOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const BoxFormat format, ReadUprightFormat("box_format", op.box_format()));
  if (op.image_size().empty()) return Invalid("image_size: expected a size, got none");
  Geometry geometry = {.clip = true};
  for (const v1::Size& size : op.image_size()) geometry.image_sizes.push_back(FromProto(size));
  return BindTransform(binder, op.boxes(), format, format, geometry);
}

absl::StatusOr<Kernel> Bind(const v1::UndoLetterboxOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const BoxFormat format, ReadUprightFormat("box_format", op.box_format()));
  if (op.image_size().empty() && !op.has_scale() && !op.has_pad()) {
    return Invalid("image_size: expected a size, or a scale and a pad, got none");
  }
  Geometry geometry = kernels::TraitsOf(kernels::Head::kYolov8).geometry;
  TD_RETURN_IF_ERROR(ReadGeometry(op, geometry));
  return BindTransform(binder, op.boxes(), format, format, geometry);
}

absl::StatusOr<Kernel> Bind(const v1::BoxIouOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const BoxFormat format, ReadFormat("box_format", op.box_format()));
  auto metric = kernels::Metric::kIou;
  TD_RETURN_IF_ERROR(ReadEnum("metric", op.metric(), metric));
  if (format == BoxFormat::kCxcywha &&
      (op.plus_one() || metric == kernels::Metric::kGiou || metric == kernels::Metric::kDiou)) {
    return Invalid("giou, diou and plus_one: expected upright boxes, got rotated ones");
  }
  if (format != BoxFormat::kCxcywha && metric == kernels::Metric::kProbIou) {
    return Invalid("probiou: expected rotated boxes, got upright ones");
  }
  TD_ASSIGN_OR_RETURN(const TensorView* first, BindBoxes(binder, "first", op.first(), format));
  TD_ASSIGN_OR_RETURN(const TensorView* second, BindBoxes(binder, "second", op.second(), format));
  Shape shape = first->spec.shape();
  shape[shape.size() - 2] = second->spec.dim(-2);
  TD_RETURN_IF_ERROR(kernels::CheckShape("second", *second, shape));
  shape = first->spec.shape();
  shape.back() = second->spec.dim(-2);
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Output({"overlaps", DType::kF32, shape}));
  const float pixel = op.plus_one() ? 1 : 0;
  const int cost = format == BoxFormat::kCxcywha ? 256 : 16;
  binder.AddWork(out->spec, cost);
  if (first->spec.rank() == 3) binder.AllowBatching({{first, second}});
  return [=](Context& context) {
    return kernels::ForEach(
        context, out->spec.elements(),
        kernels::PairwiseOverlap{AsFloats(first), AsFloats(second), format, metric, pixel,
                                 out->spec.dim(-2), out->spec.dim(-1), out->as<float>()},
        cost);
  };
}

}  // namespace tensord::engine
