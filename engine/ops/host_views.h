// For ops whose work is a chain of small decisions, which a CPU does faster than a GPU could.
#pragma once

#include <list>

#include "tensord/engine/ops/op.h"

namespace tensord::engine {

// A step's tensors in host memory. On the CPU back end they are the tensors themselves, and on a
// GPU they are copies.
class HostViews {
 public:
  // Tells the executor that the op waits, and counts the memory of the copies and of `scratch`.
  static absl::Status Declare(Binder& binder, std::span<const TensorView* const> tensors,
                              int64_t scratch_bytes, double nanoseconds);

  // The engine's kernels always run on a lane.
  explicit HostViews(kernels::Context& context) : lane_(static_cast<Lane&>(context)) {}

  // Points each pointer that is not null at a view of the same data on the host.
  absl::Status Read(std::initializer_list<const TensorView**> inputs);

  // Where to write an output, which Finish() then delivers.
  template <typename T>
  std::span<T> Output(const TensorView* output) {
    void* data = is_cpu() ? output->data : Add(*output, outputs_).view.data;
    return {static_cast<T*>(data), static_cast<size_t>(output->spec.bytes()) / sizeof(T)};
  }
  absl::Status Finish();

 private:
  struct Copy {
    std::vector<std::max_align_t> storage;
    TensorView view;
    void* on_device;
  };

  bool is_cpu() const { return lane_.backend() == kernels::Backend::kCpu; }
  static Copy& Add(const TensorView& original, std::list<Copy>& copies);
  absl::Status Transfer(const std::list<Copy>& copies, bool to_device);

  Lane& lane_;
  std::list<Copy> inputs_;
  std::list<Copy> outputs_;
};

}  // namespace tensord::engine
