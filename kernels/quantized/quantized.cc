#include "tensord/kernels/quantized/quantized.h"

#include "tensord/kernels/arguments.h"
#include "tensord/kernels/elementwise/elementwise.h"
#include "tensord/kernels/quantized/encode.h"
#include "tensord/kernels/reduce/reduce.h"

namespace tensord::kernels {
namespace {

// Sets each scale to its group's largest magnitude over `reach`, but at least float's epsilon.
absl::Status FindScales(Context& context, const TensorView& input, float reach,
                        const TensorView& scales) {
  const int64_t count = scales.spec.elements();
  if (count == 0) return absl::OkStatus();
  TD_ASSIGN_OR_RETURN(const TensorSpec groups,
                      TensorSpec::Make(input.spec.dtype(), {count, input.spec.elements() / count}));
  TD_RETURN_IF_ERROR(
      Reduce(context, Reduction::kMaxAbs, {groups, input.data}, AxisSet().set(1), scales));
  TD_RETURN_IF_ERROR(
      Calculate(context, {Operation::kDivide}, {Source(scales), Scalar(double{reach})}, scales));
  return Clip(
      context,
      {Source(scales), Scalar(double{std::numeric_limits<float>::epsilon()}), Scalar(HUGE_VAL)},
      scales);
}

}  // namespace

Quantized::Quantized(const TensorView& tensor, const TensorView* scale_tensor)
    : data(tensor.as<uint8_t>()), dtype(tensor.spec.dtype()), scales(AsFloats(scale_tensor)) {
  if (scale_tensor != nullptr && tensor.spec.elements() > 0) {
    group = Divisor(tensor.spec.elements() / scale_tensor->spec.elements());
  }
}

absl::Status Quantize(Context& context, const TensorView& input, DataFault* bad_value,
                      const TensorView& out, const TensorView* scales) {
  const DType dtype = out.spec.dtype();
  const int64_t blocks = out.spec.elements() / BlockElements(dtype);
  if (scales == nullptr) {
    return ForEach(context, blocks,
                   EncodeBlock{AsFloats(&input), dtype, bad_value, out.as<uint8_t>()},
                   kCostOfEncoding * BlockElements(dtype));
  }
  const auto highest = static_cast<float>(dtype == DType::kI4 ? 7 : HighestInteger(dtype));
  TD_RETURN_IF_ERROR(FindScales(context, input, highest + 0.5F, *scales));
  return ForEach(context, blocks,
                 EncodeScaled{AsFloats(&input), scales->as<float>(), Quantized(out, scales).group,
                              highest, bad_value, ElementsOf(out)});
}

absl::Status Dequantize(Context& context, const Quantized& input, int64_t first,
                        const TensorView& out) {
  return Generate(context, out, DequantizeElement{input, first});
}

}  // namespace tensord::kernels
