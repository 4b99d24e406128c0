#include "tensord/kernels/reduce/reduce.h"

#include "tensord/kernels/reduce/reduce_cpu.h"
#include "tensord/kernels/reduce/reducers.h"

namespace tensord::kernels {
namespace {

template <typename Reducer>
absl::Status RunReducer(Context& context, const TensorView& input, AxisSet axes,
                        const Reducer& reducer) {
  const ReducePlan plan(input, axes);
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) return ReduceCuda(context, plan, reducer);
  }
  return ReduceCpu(context, plan, reducer);
}

absl::Status ScaleLines(Context& context, bool softmax, double epsilon, const TensorView& input,
                        int axis, const TensorView& out) {
  if (out.spec.elements() == 0) return absl::OkStatus();
  const DType dtype = input.spec.dtype();
  const Lines lines(input.spec.shape(), axis);
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda && ComputesInF32(dtype) &&
        lines.length <= (lines.inner == 1 ? kLongestFusedLine : kLongestFusedColumn)) {
      return ScaleLinesCuda(context, softmax, static_cast<float>(epsilon), input, lines, out);
    }
  }
  return VisitFloatCompute(dtype, [&]<typename C>(C /*type*/) -> absl::Status {
    C* largest = nullptr;
    C* divisors = nullptr;
    Scratch scratch;
    if (softmax) scratch.Add(largest, lines.count());
    TD_RETURN_IF_ERROR(scratch.Add(divisors, lines.count()).Allocate(context));
    const AxisSet axes = AxisSet().set(axis);
    TD_RETURN_IF_ERROR(softmax
                           ? RunReducer(context, input, axes, ExpSumming<C>{largest, divisors})
                           : RunReducer(context, input, axes,
                                        Summing<C>{true, 1, 1, {divisors, ComputeType(dtype)}}));
    return Map(context, out, {Source(input)},
               ScaleLinesFunction<C>{largest, divisors, static_cast<C>(epsilon),
                                     Divisor(lines.length * lines.inner), Divisor(lines.inner),
                                     out.spec.elements() - 1});
  });
}

}  // namespace

ReducePlan::ReducePlan(const TensorView& tensor, AxisSet axes) : input(ElementsOf(tensor)) {
  for (int axis = 0; axis < tensor.spec.rank(); ++axis) {
    if (tensor.spec.dim(axis) == 1) continue;
    if (reduced_.empty() || reduced_.back() != axes[axis]) {
      reduced_.push_back(axes[axis]);
      sizes_.push_back(1);
    }
    sizes_.back() *= tensor.spec.dim(axis);
  }
  for (int i = 0; i < std::ssize(sizes_); ++i) {
    if (reduced_[i] && (longest_ < 0 || sizes_[i] >= sizes_[longest_])) longest_ = i;
  }
  if (longest_ < 0) {
    longest_ = 0;
    reduced_.insert(reduced_.begin(), true);
    sizes_.insert(sizes_.begin(), 1);
  }
  lines = Lines(sizes_, longest_);
}

Parts ReducePlan::SecondPass(int64_t parts) const {
  Shape kept = sizes_;
  kept[longest_] = parts;
  const Shape strides = DenseStrides(kept);
  Shape combined = kept;
  for (size_t i = 0; i < kept.size(); ++i) (reduced_[i] ? kept : combined)[i] = 1;
  return {Walk(kept, {strides}), Walk(combined, {strides})};
}

absl::Status Reduce(Context& context, Reduction reduction, const TensorView& input, AxisSet axes,
                    const TensorView& out, Scalar alpha) {
  using enum Reduction;
  if (out.spec.elements() == 0) return absl::OkStatus();
  return VisitCompute(out.spec.dtype(), [&]<typename C>(C /*type*/) {
    if (reduction >= kMax) {
      return RunReducer(context, input, axes,
                        Extreme<C>{reduction == kMin, reduction == kMaxAbs, ElementsOf(out)});
    }
    const int64_t divisor = reduction == kMean ? input.spec.elements() / out.spec.elements() : 1;
    return RunReducer(
        context, input, axes,
        Summing<C>{reduction == kL2Norm, alpha.as<C>(), static_cast<C>(divisor), ElementsOf(out)});
  });
}

absl::Status ArgReduce(Context& context, bool smallest, const TensorView& input, AxisSet axes,
                       const TensorView& indices, const TensorView& values) {
  if (indices.spec.elements() == 0) return absl::OkStatus();
  return VisitCompute(input.spec.dtype(), [&]<typename C>(C /*type*/) {
    return RunReducer(context, input, axes,
                      ArgExtreme<C>{smallest, indices.as<int64_t>(), ElementsOf(values)});
  });
}

absl::Status Softmax(Context& context, const TensorView& input, int axis, const TensorView& out) {
  return ScaleLines(context, true, 0, input, axis, out);
}

absl::Status Normalize(Context& context, const TensorView& input, int axis, double epsilon,
                       const TensorView& out) {
  return ScaleLines(context, false, epsilon, input, axis, out);
}

}  // namespace tensord::kernels
