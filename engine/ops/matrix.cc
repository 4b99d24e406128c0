// matmul, and the ops for its quantised weights.
#include "tensord/engine/ops/arguments.h"
#include "tensord/kernels/arguments.h"
#include "tensord/kernels/layout/layout.h"
#include "tensord/kernels/matrix/matmul.h"
#include "tensord/kernels/quantized/quantized.h"

namespace tensord::engine {
namespace {

using kernels::TakesScales;

constexpr const char* kQuantizedTypes = "q4_0, q8_0, q4_k, q6_k, i4, i8 or i16";

absl::Status CheckScales(const TensorSpec& quantized, const TensorView* scales) {
  const DType dtype = quantized.dtype();
  if (TakesScales(dtype) != (scales != nullptr)) {
    return Invalid("scales: expected ", scales ? "none" : "a tensor or a number", " for ",
                   DTypeName(dtype), ", got ", scales ? "some" : "none");
  }
  if (scales == nullptr) return absl::OkStatus();
  TD_RETURN_IF_ERROR(kernels::CheckFloats("scales", *scales));
  const Shape& given = scales->spec.shape();
  const Shape& shape = quantized.shape();
  if (scales->spec.elements() == 1) return absl::OkStatus();
  if (given.size() == 1 && !shape.empty() && given[0] == shape[0]) return absl::OkStatus();
  if (given.size() == shape.size() && std::equal(given.begin(), given.end() - 1, shape.begin()) &&
      (given.back() == 0 ? shape.back() == 0 : shape.back() % given.back() == 0)) {
    return absl::OkStatus();
  }
  return Invalid("scales: expected one, one for each index of the first axis, or one for each ",
                 "group along the last axis of ", ShapeText(shape), ", got ", ShapeText(given));
}

absl::StatusOr<Shape> ShapeOfScales(const v1::QuantizeOp& op, const TensorSpec& input) {
  enum Granularity { kTensor, kChannel, kGroup };
  Granularity granularity = op.has_group_size() ? kGroup : kTensor;
  TD_RETURN_IF_ERROR(ReadEnum("granularity", op.granularity(), granularity));
  if (op.has_group_size() && granularity != kGroup) {
    return Invalid("group_size: expected it with the granularity group, got another");
  }
  if (granularity == kTensor) return Shape();
  TD_RETURN_IF_ERROR(ReadAxis("granularity", 0, input.rank()).status());
  if (granularity == kChannel) return Shape{input.dim(0)};
  const int64_t size = op.has_group_size() ? op.group_size() : 32;
  if (size <= 0 || input.dim(-1) % size != 0) {
    return Invalid("group_size: expected a divisor of the last axis, ", input.dim(-1), ", got ",
                   size);
  }
  Shape shape = input.shape();
  shape.back() /= size;
  return shape;
}

struct Product {
  kernels::MatmulPlan plan;
  const TensorView* b;
  const TensorView* out;
};

}  // namespace

absl::StatusOr<Kernel> Bind(const v1::MatmulOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* a, binder.Input("a", op.a()));
  if (op.b().empty()) return Invalid("b: expected one or more, got none");
  TD_ASSIGN_OR_RETURN(const TensorView* scales, binder.OptionalInput("scales", op.scales()));
  if (scales != nullptr && op.b_size() > 1) {
    return Invalid("b: expected one, which the scales belong to, got ", op.b_size());
  }
  TD_ASSIGN_OR_RETURN(const Accumulation added, Accumulation::Bind(binder, op));
  const kernels::MatmulOptions options = {op.transpose_a(), op.transpose_b(), op.tf32(),
                                          AlphaOf(op), added.beta};
  std::vector<Product> products;
  for (const v1::Operand& operand : op.b()) {
    Product& product = products.emplace_back();
    TD_ASSIGN_OR_RETURN(product.b, binder.Input("b", operand, kPackedToo));
    TD_ASSIGN_OR_RETURN(product.plan, kernels::PlanMatmul(options, a->spec, product.b->spec));
    TD_RETURN_IF_ERROR(CheckScales(product.b->spec, scales));
    TD_RETURN_IF_ERROR(added.term.CheckGoesInto(a->spec.dtype(), product.plan.shape));
    TD_ASSIGN_OR_RETURN(product.out, binder.Result(a->spec.dtype(), product.plan.shape));
    binder.AddWork(product.out->spec, static_cast<double>(product.plan.depth) / 8);
  }
  // The first axis of `a` must be the product's first, and not the one that is summed over.
  const auto is_matrix = [](const Product& product) { return product.b->spec.rank() <= 2; };
  if (a->spec.rank() > (op.transpose_a() ? 2 : 1) && added.term.tensor == nullptr &&
      std::ranges::all_of(products, is_matrix)) {
    binder.AllowBatching({{a}});
  }
  return [=](Context& context) -> absl::Status {
    for (const auto& [plan, b, out] : products) {
      if (added.beta != 0) {
        TD_RETURN_IF_ERROR(Copy(context, added.term.In(plan.shape), kernels::StridedView(*out)));
      }
      TD_RETURN_IF_ERROR(kernels::Matmul(context, plan, *a, *b, scales, *out));
    }
    return absl::OkStatus();
  };
}

absl::StatusOr<Kernel> Bind(const v1::QuantizeOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input()));
  TD_RETURN_IF_ERROR(kernels::CheckFloats("input", *input));
  TD_ASSIGN_OR_RETURN(const DType dtype, ReadAnyType(op.dtype(), std::nullopt));
  if (!kernels::IsQuantized(dtype)) {
    return Invalid("dtype: expected ", kQuantizedTypes, ", got ", DTypeName(dtype));
  }
  TD_ASSIGN_OR_RETURN(const TensorView* out,
                      binder.Output({"quantized", dtype, input->spec.shape()}));
  const TensorView* scales = nullptr;
  if (TakesScales(dtype)) {
    TD_ASSIGN_OR_RETURN(const Shape shape, ShapeOfScales(op, input->spec));
    TD_ASSIGN_OR_RETURN(scales, binder.Output({"scales", DType::kF32, shape}));
  } else if (op.has_group_size() || op.granularity() != v1::GRANULARITY_UNSPECIFIED) {
    return Invalid("granularity and group_size: expected neither for ", DTypeName(dtype),
                   ", which has its own blocks");
  }
  binder.AddWork(input->spec, 2 * kernels::kCostOfEncoding);
  const FaultSlot fault = binder.OnFault([=](int64_t index) {
    return Invalid("input: expected finite values that ", DTypeName(dtype),
                   " can hold, got another at the flat index ", index);
  });
  return [=](Context& context) {
    return kernels::Quantize(context, *input, fault.In(context), *out, scales);
  };
}

absl::StatusOr<Kernel> Bind(const v1::DequantizeOp& op, Binder& binder) {
  TD_ASSIGN_OR_RETURN(const TensorView* input, binder.Input("input", op.input(), kPackedToo));
  if (!kernels::IsQuantized(input->spec.dtype())) {
    return Invalid("input: expected ", kQuantizedTypes, ", got ", DTypeName(input->spec.dtype()));
  }
  TD_ASSIGN_OR_RETURN(const TensorView* scales, binder.OptionalInput("scales", op.scales()));
  TD_RETURN_IF_ERROR(CheckScales(input->spec, scales));
  TD_ASSIGN_OR_RETURN(const DType dtype, ReadPlainType(op.dtype()));
  TD_ASSIGN_OR_RETURN(const TensorView* out, binder.Result(dtype, input->spec.shape()));
  TD_RETURN_IF_ERROR(kernels::CheckFloats("dtype", *out));
  return [=](Context& context) {
    return kernels::Dequantize(context, kernels::Quantized(*input, scales), 0, *out);
  };
}

}  // namespace tensord::engine
