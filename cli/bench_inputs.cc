#include "tensord/cli/bench_inputs.h"

#include <algorithm>
#include <random>

#include <absl/strings/str_format.h>

#include "tensord/client/cuda_driver.h"
#include "tensord/proto/convert.h"

namespace tensord::cli {
namespace {

using internal::CallCuda;

bool HoldsTensor(const v1::Operand& operand) { return operand.has_name() || operand.has_tensor(); }

absl::StatusOr<HostTensor> Repeated(const HostTensor& tensor, int times, bool add_batch_axis) {
  Shape shape = tensor.spec.shape();
  if (add_batch_axis || shape.empty()) shape.insert(shape.begin(), 1);
  shape[0] *= times;
  std::string bytes;
  bytes.reserve(tensor.bytes.size() * times);
  for (int i = 0; i < times; ++i) bytes += tensor.bytes;
  return HostTensor::Make(tensor.spec.dtype(), std::move(shape), std::move(bytes));
}

absl::Status UseFirstGpu() {
  int device = 0;
  void* context = nullptr;
  TD_RETURN_IF_ERROR(CallCuda("cuInit", 0U));
  TD_RETURN_IF_ERROR(CallCuda("cuDeviceGet", &device, 0));
  TD_RETURN_IF_ERROR(CallCuda("cuDevicePrimaryCtxRetain", &context, device));
  return CallCuda("cuCtxSetCurrent", context);
}

}  // namespace

BenchInputs::~BenchInputs() {
  for (const std::string& name : stored_) client_.Delete(name, options_).IgnoreError();
  regions_.clear();
  for (void* memory : on_gpu_) CallCuda("cuMemFree_v2", memory).IgnoreError();
}

absl::Status BenchInputs::Repeat(const NamedOperands& operands, int times, bool may_add_axis) {
  std::optional<bool> unbatched;  // The first operand tells.
  for (const auto& [name, operand] : operands) {
    if (times == 1 || !HoldsTensor(*operand)) continue;
    const char* place = operand->has_name() ? "stored" : "inline";
    TD_ASSIGN_OR_RETURN(HostTensor tensor, Take(*operand));
    unbatched = unbatched.value_or(may_add_axis && tensor.spec.rank() == 2);
    if (name != "anchors" || tensor.spec.rank() != 2) {  // Those are for all images.
      TD_ASSIGN_OR_RETURN(tensor, Repeated(tensor, times, *unbatched && name != "counts"));
    }
    TD_ASSIGN_OR_RETURN(*operand, Place(std::move(tensor), place));
  }
  return absl::OkStatus();
}

absl::Status BenchInputs::Move(const NamedOperands& operands, const std::string& transport) {
  for (const auto& [name, operand] : operands) {
    if (!HoldsTensor(*operand) || (operand->has_name() && transport == "stored")) continue;
    TD_ASSIGN_OR_RETURN(HostTensor tensor, Take(*operand));
    TD_ASSIGN_OR_RETURN(*operand, Place(std::move(tensor), transport));
  }
  return absl::OkStatus();
}

absl::StatusOr<HostTensor> BenchInputs::Take(v1::Operand& operand) const {
  return operand.has_name() ? client_.Get(operand.name(), options_)
                            : FromProto(std::move(*operand.mutable_tensor()));
}

absl::StatusOr<v1::Operand> BenchInputs::Place(HostTensor tensor, const std::string& transport) {
  if (transport == "stored") {
    std::random_device random;
    stored_.push_back(absl::StrFormat("bench.%08x%08x", random(), random()));
    TD_RETURN_IF_ERROR(client_.Put(stored_.back(), tensor, options_));
    return Stored(stored_.back());
  }
  if (transport == "inline" || tensor.bytes.empty()) return Inline(std::move(tensor));
  TD_ASSIGN_OR_RETURN(SharedRegion region,
                      transport == "shm"
                          ? SharedRegion::Create(client_, tensor.spec.bytes(), options_)
                          : ShareOnGpu(tensor.bytes));
  if (transport == "shm") std::ranges::copy(tensor.bytes, region.host_memory().begin());
  return regions_.emplace_back(std::move(region)).Operand(tensor.spec);
}

absl::StatusOr<SharedRegion> BenchInputs::ShareOnGpu(const std::string& bytes) {
  TD_RETURN_IF_ERROR(UseFirstGpu());
  void* memory = nullptr;
  // Smaller allocations share one handle, which the server can open only once.
  constexpr size_t kOwnHandleBytes = 2 << 20;
  TD_RETURN_IF_ERROR(CallCuda("cuMemAlloc_v2", &memory, std::max(bytes.size(), kOwnHandleBytes)));
  on_gpu_.push_back(memory);
  TD_RETURN_IF_ERROR(CallCuda("cuMemcpyHtoD_v2", memory, bytes.data(), bytes.size()));
  TD_RETURN_IF_ERROR(CallCuda("cuCtxSynchronize"));
  return SharedRegion::ShareCuda(client_, memory, std::ssize(bytes), options_);
}

}  // namespace tensord::cli
