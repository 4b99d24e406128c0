#include "tensord/kernels/matrix/matmul.h"

#include "tensord/kernels/elementwise/elementwise.h"
#include "tensord/kernels/matrix/gemm.h"
#include "tensord/kernels/quantized/quantized.h"

namespace tensord::kernels {
namespace {

constexpr int64_t kLongestSide = std::numeric_limits<int32_t>::max();

absl::Status RunGemm(Context& context, const Gemm& gemm) {
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) return GemmCuda(context, gemm);
  }
  return GemmCpu(context, gemm);
}

absl::Status CheckTypes(const TensorSpec& a, const TensorSpec& b) {
  if (!IsFloat(a.dtype()))
    return Invalid("a: expected a float type, got ", DTypeName(a.dtype()), "; cast it first");
  if (IsQuantized(b.dtype())) {
    if (b.rank() != 2)
      return Invalid("b: expected quantised weights of rank 2, got ", b.ToString());
    if (a.dtype() == DType::kF64)
      return Invalid("a: expected f32, f16 or bf16 for quantised weights, got f64");
  } else if (b.dtype() != a.dtype() && !(a.dtype() == DType::kF32 && ComputesInF32(b.dtype()))) {
    return Invalid("b: expected the type of a, ", DTypeName(a.dtype()), ", got ",
                   DTypeName(b.dtype()), "; cast one first");
  }
  return absl::OkStatus();
}

// The tensor itself if it has that type, and otherwise a copy that does.
absl::StatusOr<Temporary> WithType(Context& context, const TensorView& tensor, DType dtype,
                                   bool with_values = true) {
  if (tensor.spec.dtype() == dtype) return Temporary{tensor};
  TD_ASSIGN_OR_RETURN(Temporary copy, MakeTemporary(context, dtype, tensor.spec.shape()));
  if (with_values) TD_RETURN_IF_ERROR(Cast(context, Source(tensor), copy));
  return copy;
}

absl::Status MultiplyDense(Context& context, Gemm gemm, const MatmulPlan& plan) {
  const Walk batch(plan.batch, {BroadcastStrides(plan.a_batch, plan.batch),
                                BroadcastStrides(plan.b_batch, plan.batch)});
  const int64_t count = batch.dims[0].value();
  const int64_t a_size = plan.rows * plan.depth;
  const int64_t b_size = plan.depth * plan.columns;
  gemm.count = count;
  gemm.a.stride = batch.strides[0][0] * a_size;
  gemm.b.stride = batch.strides[1][0] * b_size;
  gemm.c.stride = plan.rows * plan.columns;
  // Against one b, a batch is one tall matrix.
  if (gemm.b.stride == 0 && !gemm.a.transposed && count * plan.rows <= kLongestSide) {
    gemm.rows *= std::exchange(gemm.count, 1);
  }
  for (int64_t first = 0; first < batch.count; first += count) {
    if (first > 0) TD_RETURN_IF_ERROR(context.CheckInterrupt());
    Gemm part = gemm;
    part.a.first = gemm.a.first.From(batch.Offset(0, first) * a_size);
    part.b.first = gemm.b.first.From(batch.Offset(1, first) * b_size);
    part.c.first = gemm.c.first.From(first * gemm.c.stride);
    TD_RETURN_IF_ERROR(RunGemm(context, part));
  }
  return absl::OkStatus();
}

// Dequantises a panel of stored rows at a time, so that the scratch does not grow with the weights.
absl::Status MultiplyByPanels(Context& context, Gemm gemm, const MatmulPlan& plan,
                              const Quantized& weights) {
  const int64_t stored_rows = gemm.b.transposed ? plan.columns : plan.depth;
  const int64_t step = Clamp<int64_t>((1 << 22) / gemm.b.pitch, 1, stored_rows);
  gemm.count = Walk(plan.batch, {}).count;
  gemm.a.stride = plan.rows * plan.depth;
  gemm.c.stride = plan.rows * plan.columns;
  for (int64_t first = 0; first < stored_rows; first += step) {
    if (first > 0) TD_RETURN_IF_ERROR(context.CheckInterrupt());
    const int64_t size = Min(step, stored_rows - first);
    TD_ASSIGN_OR_RETURN(const Temporary panel,
                        MakeTemporary(context, DType::kF32, {size, gemm.b.pitch}));
    TD_RETURN_IF_ERROR(Dequantize(context, weights, first * gemm.b.pitch, panel));
    Gemm part = gemm;
    part.b.first = ElementsOf(panel);
    if (gemm.b.transposed) {
      part.columns = size;
      part.c = gemm.c.From(0, first);
    } else {
      part.depth = size;
      part.a = gemm.a.From(0, first);
      if (first > 0) part.beta = 1;
    }
    TD_RETURN_IF_ERROR(RunGemm(context, part));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<MatmulPlan> PlanMatmul(MatmulOptions options, const TensorSpec& a,
                                      const TensorSpec& b) {
  TD_RETURN_IF_ERROR(CheckTypes(a, b));
  if (a.rank() == 0 || b.rank() == 0) {
    return Invalid(a.rank() == 0 ? "a" : "b", ": expected a vector or matrices, got a scalar");
  }
  options.transpose_a &= a.rank() > 1;
  options.transpose_b &= b.rank() > 1;
  const auto batch_of = [](const TensorSpec& spec) {
    return Shape(spec.shape().begin(), spec.shape().end() - Min(spec.rank(), 2));
  };
  MatmulPlan plan = {.options = options,
                     .rows = a.rank() > 1 ? a.dim(options.transpose_a ? -1 : -2) : 1,
                     .depth = a.dim(options.transpose_a ? -2 : -1),
                     .columns = b.rank() > 1 ? b.dim(options.transpose_b ? -2 : -1) : 1,
                     .a_batch = batch_of(a),
                     .b_batch = batch_of(b)};
  const std::optional<Shape> batch = BroadcastShapes(plan.a_batch, plan.b_batch);
  const auto mismatch = [&](const std::string& expected) {
    return Invalid("b: expected ", expected, ", got ", ShapeText(b.shape()),
                   options.transpose_b ? " transposed" : "", " for an a of ", ShapeText(a.shape()),
                   options.transpose_a ? " transposed" : "");
  };
  if (b.dim(b.rank() == 1 || options.transpose_b ? -1 : -2) != plan.depth)
    return mismatch(absl::StrCat(plan.depth, " rows"));
  if (!batch) return mismatch("leading axes that broadcast");
  if (std::max({plan.rows, plan.depth, plan.columns}) > kLongestSide) {
    return mismatch(absl::StrCat("matrices with sides of at most ", kLongestSide));
  }
  plan.shape = plan.batch = *batch;
  if (a.rank() > 1) plan.shape.push_back(plan.rows);
  if (b.rank() > 1) plan.shape.push_back(plan.columns);
  return plan;
}

absl::Status Matmul(Context& context, const MatmulPlan& plan, const TensorView& a,
                    const TensorView& b, const TensorView* scales, const TensorView& out) {
  const MatmulOptions& options = plan.options;
  if (out.spec.elements() == 0) return absl::OkStatus();
  if (plan.depth == 0) {
    if (options.beta == 0) return Cast(context, Scalar(0), out);
    return Calculate(context, {Operation::kMultiply}, {Source(out), Scalar(options.beta)}, out);
  }
  const bool quantized = IsQuantized(b.spec.dtype());
  if (quantized && options.transpose_b && !options.transpose_a) {
    const PackedProduct product = {ElementsOf(a),
                                   Quantized(b, scales),
                                   ElementsOf(out),
                                   a.spec.elements() / plan.depth,
                                   plan.columns,
                                   plan.depth,
                                   static_cast<float>(options.alpha),
                                   static_cast<float>(options.beta)};
    if (product.IsDirect()) return MultiplyPacked(context, product);
  }

  const bool native = context.backend() == Backend::kCuda && !quantized;
  const DType dtype = native ? a.spec.dtype() : ComputeType(a.spec.dtype());
  TD_ASSIGN_OR_RETURN(const Temporary left, WithType(context, a, dtype));
  TD_ASSIGN_OR_RETURN(const Temporary right,
                      WithType(context, b, quantized ? b.spec.dtype() : dtype));
  TD_ASSIGN_OR_RETURN(const Temporary product, WithType(context, out, dtype, options.beta != 0));
  const Gemm gemm = {
      .a = {ElementsOf(left), options.transpose_a ? plan.rows : plan.depth, 0, options.transpose_a},
      .b = {ElementsOf(right), options.transpose_b ? plan.depth : plan.columns, 0,
            options.transpose_b},
      .c = {ElementsOf(product), plan.columns},
      .rows = plan.rows,
      .depth = plan.depth,
      .columns = plan.columns,
      .alpha = options.alpha,
      .beta = options.beta,
      .tf32 = options.tf32};
  TD_RETURN_IF_ERROR(quantized ? MultiplyByPanels(context, gemm, plan, Quantized(b, scales))
                               : MultiplyDense(context, gemm, plan));
  return product.data == out.data ? absl::OkStatus() : Round(context, Source(product), out);
}

}  // namespace tensord::kernels
