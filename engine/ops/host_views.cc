#include "tensord/engine/ops/host_views.h"

namespace tensord::engine {

absl::Status HostViews::Declare(Binder& binder, std::span<const TensorView* const> tensors,
                                int64_t scratch_bytes, double nanoseconds) {
  binder.DeclareWaits();
  binder.AddWork({.measured = nanoseconds});
  for (const TensorView* tensor : tensors) {
    if (tensor != nullptr) scratch_bytes += tensor->spec.bytes();
  }
  return binder.HoldHostMemory(scratch_bytes, "its work on the host");
}

absl::Status HostViews::Read(std::initializer_list<const TensorView**> inputs) {
  if (is_cpu()) return absl::OkStatus();
  for (const TensorView** input : inputs) {
    if (*input != nullptr) *input = &Add(**input, inputs_).view;
  }
  return Transfer(inputs_, false);
}

absl::Status HostViews::Finish() { return is_cpu() ? absl::OkStatus() : Transfer(outputs_, true); }

HostViews::Copy& HostViews::Add(const TensorView& original, std::list<Copy>& copies) {
  Copy& copy = copies.emplace_back();
  copy.storage.resize(kernels::CeilDiv(original.spec.bytes(), sizeof(std::max_align_t)));
  copy.view = {original.spec, copy.storage.data()};
  copy.on_device = original.data;
  return copy;
}

absl::Status HostViews::Transfer(const std::list<Copy>& copies, bool to_device) {
  absl::Status status;
  for (const Copy& copy : copies) {
    const int64_t bytes = copy.view.spec.bytes();
    if (bytes == 0) continue;
    status.Update(to_device ? lane_.Transfer(copy.on_device, {copy.view.data, bytes})
                            : lane_.Transfer(copy.view.data, {copy.on_device, bytes}));
  }
  status.Update(lane_.Wait());  // Wait even after a failure, since queued copies use `copies`.
  return status;
}

}  // namespace tensord::engine
