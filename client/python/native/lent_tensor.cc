#include "tensord/client/python/native/lent_tensor.h"

#include "tensord/kernels/cpu_context.h"
#include "tensord/kernels/elementwise/elementwise.h"
#include "tensord/kernels/layout/layout.h"

namespace tensord::python {
namespace {

using nanobind::dlpack::dtype_code;

absl::StatusOr<DType> FromDlpack(nanobind::dlpack::dtype given) {
  for (auto dtype = DType::kBool; !IsPacked(dtype);
       dtype = static_cast<DType>(static_cast<int>(dtype) + 1)) {
    if (ToDlpack(dtype) == given) return dtype;
  }
  const std::map<dtype_code, const char*> kinds = {{dtype_code::UInt, "unsigned integers"},
                                                   {dtype_code::Complex, "complex numbers"}};
  const auto kind = kinds.find(static_cast<dtype_code>(given.code));
  return Invalid(
      "expected one of the types bool, u8, i8, u16, i16, i32, i64, f16, bf16, f32, f64, got ",
      kind != kinds.end() ? kind->second : "values", " of ", int{given.bits}, " bits");
}

absl::StatusOr<int> DeviceOf(const LentTensor::Array& array) {
  namespace device = nanobind::device;
  const int type = array.device_type();
  if (type == device::cpu::value || type == device::cuda_host::value) return kHost;
  if (type == device::cuda::value || type == device::cuda_managed::value) return array.device_id();
  return Invalid("expected a tensor on the CPU or an NVIDIA GPU, got DLPack device type ", type);
}

}  // namespace

nanobind::dlpack::dtype ToDlpack(DType dtype) {
  dtype_code code = IsFloat(dtype) ? dtype_code::Float : dtype_code::Int;
  if (dtype == DType::kBool) code = dtype_code::Bool;
  if (dtype == DType::kU8 || dtype == DType::kU16) code = dtype_code::UInt;
  if (dtype == DType::kBF16) code = dtype_code::Bfloat;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * BlockBytes(dtype)), 1};
}

// Makes the dense, aligned copy of a tensor that kernels cannot read where it is.
class LentTensor::Copier final : public engine::ExternalMemory {
 public:
  Copier(const LentTensor& tensor, TensorSpec wanted)
      : ExternalMemory(wanted.bytes()), tensor_(tensor), wanted_(std::move(wanted)) {}

  absl::Status Read(engine::Lane& lane, int64_t /*offset*/, int64_t bytes,
                    void* destination) const override {
    if (tensor_.dense_ && wanted_ == tensor_.spec_) {
      return lane.Transfer(destination, {tensor_.array_.data(), bytes});
    }
    if (tensor_.device_ != kHost || lane.backend() == kernels::Backend::kCpu) {
      return Gather(lane, destination);
    }
    kernels::CpuContext host;
    TD_ASSIGN_OR_RETURN(const kernels::Buffer dense, host.Allocate(bytes));
    TD_RETURN_IF_ERROR(Gather(host, dense.get()));
    return lane.Upload(destination, dense.get(), bytes);
  }

 private:
  absl::Status Gather(kernels::Context& context, void* destination) const {
    const DType dtype = tensor_.spec_.dtype();
    const kernels::Source source({const_cast<void*>(tensor_.array_.data()), dtype},
                                 tensor_.strides_);
    const TensorView out = {wanted_, destination};
    return wanted_.dtype() == dtype ? Copy(context, source, kernels::StridedView(out))
                                    : Round(context, source, out);
  }

  const LentTensor& tensor_;
  const TensorSpec wanted_;
};

absl::StatusOr<LentTensor> LentTensor::Of(Array array) {
  LentTensor tensor;
  TD_ASSIGN_OR_RETURN(const DType dtype, FromDlpack(array.dtype()));
  TD_ASSIGN_OR_RETURN(tensor.device_, DeviceOf(array));
  TD_ASSIGN_OR_RETURN(
      tensor.spec_,
      TensorSpec::Make(dtype, Shape(array.shape_ptr(), array.shape_ptr() + array.ndim())));
  tensor.strides_.assign(array.stride_ptr(), array.stride_ptr() + array.ndim());
  int64_t dense_stride = 1;
  for (int axis = tensor.spec_.rank() - 1; axis >= 0; dense_stride *= tensor.spec_.dim(axis--)) {
    tensor.dense_ &= tensor.spec_.dim(axis) == 1 || tensor.strides_[axis] == dense_stride;
  }
  if (reinterpret_cast<uintptr_t>(array.data()) % BlockBytes(dtype) != 0) {
    return Invalid(
        "expected a tensor whose address is a multiple of its element's size; copy it first");
  }
  if (array.data() == nullptr && tensor.spec_.elements() > 0) {
    return Invalid("expected a tensor with data, got one that has none");
  }
  tensor.array_ = std::move(array);
  return tensor;
}

absl::StatusOr<LentTensor> LentTensor::As(DType dtype, Shape shape) const {
  LentTensor tensor = *this;
  TD_ASSIGN_OR_RETURN(tensor.spec_, TensorSpec::Make(dtype, std::move(shape)));
  TD_RETURN_IF_ERROR(CheckByteCount(tensor.spec_, spec_.bytes()));
  if (dense_ || (!IsPacked(dtype) && tensor.spec_.shape() == spec_.shape())) return tensor;
  return Invalid("expected the bytes of a packed tensor to be dense, got strided ones");
}

absl::StatusOr<engine::ProgramInput> LentTensor::AsInput(int device, bool as_floats) const {
  // What the widest load of a kernel needs.
  constexpr uintptr_t kAlignment = 16;
  if (device_ != kHost && device_ != device) {
    return Invalid("expected a tensor on GPU ", device, " or on the CPU, got one on GPU ", device_);
  }
  void* const data = const_cast<void*>(array_.data());
  const bool converts = as_floats && (IsInteger(spec_.dtype()) || spec_.dtype() == DType::kF64);
  if (device_ == device && dense_ && !converts && data != nullptr &&
      reinterpret_cast<uintptr_t>(data) % kAlignment == 0) {
    const std::shared_ptr<void> not_owned(std::shared_ptr<void>(), data);
    return engine::ProgramInput{
        std::make_shared<const engine::DeviceTensor>(engine::DeviceTensor{spec_, not_owned})};
  }
  TD_ASSIGN_OR_RETURN(const TensorSpec wanted,
                      TensorSpec::Make(converts ? DType::kF32 : spec_.dtype(), spec_.shape()));
  return engine::ProgramInput{
      engine::ExternalTensor{wanted, std::make_shared<const Copier>(*this, wanted)}};
}

}  // namespace tensord::python
