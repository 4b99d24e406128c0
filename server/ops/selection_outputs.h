#pragma once

#include "tensord/kernels/suppress/selection.h"
#include "tensord/server/ops/op.h"

namespace tensord::server {

// The outputs that detect and nms share. Each op declares them in its own order.
struct SelectionOutputs {
  absl::Status DeclareSummary(Binder& binder, int64_t images) {
    TD_ASSIGN_OR_RETURN(counts, binder.Output({"counts", DType::kI32, {images}}));
    TD_ASSIGN_OR_RETURN(invalid, binder.Output({"invalid", DType::kI32, {images}}));
    TD_ASSIGN_OR_RETURN(truncated, binder.Output({"truncated", DType::kBool, {images}}));
    return absl::OkStatus();
  }

  kernels::Selection Data() const {
    return {.indices = indices->as<int32_t>(),
            .scores = scores->as<float>(),
            .classes = classes->as<int32_t>(),
            .boxes = boxes->as<kernels::Box>(),
            .rotated = DataOrNull<float>(rotated),
            .counts = counts->as<int32_t>(),
            .invalid = invalid->as<int32_t>(),
            .truncated = truncated->as<uint8_t>()};
  }

  const TensorView* indices = nullptr;
  const TensorView* scores = nullptr;
  const TensorView* classes = nullptr;
  const TensorView* boxes = nullptr;
  const TensorView* rotated = nullptr;
  const TensorView* counts = nullptr;
  const TensorView* invalid = nullptr;
  const TensorView* truncated = nullptr;
};

}  // namespace tensord::server
