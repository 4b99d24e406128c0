// Detections in host memory, for the algorithms that run on the host whatever the device.
#pragma once

#include <vector>

#include "tensord/core/tensor.h"
#include "tensord/kernels/boxes/box.h"

namespace tensord::kernels {

struct ScoredBox {
  bool IsValid() const {
    return IsFinite(box) && IsFinite(score) && box.x1 < box.x2 && box.y1 < box.y2;
  }

  Box box;
  float score;
  int32_t class_id;
};

// For one image, leave out the B axis of the first three. The last two may be null.
struct ScoredBoxInputs {
  // The limit for one image, which bounds the time between two deadline checks.
  static constexpr int64_t kMostBoxes = 1'000'000;

  // Reads their types and shapes, not their data.
  absl::Status Check(BoxFormat format) const;

  int64_t images() const { return boxes->spec.rank() == 3 ? boxes->spec.dim(0) : 1; }
  int64_t rows() const { return boxes->spec.dim(-2); }

  // The rows in use, with their corners in order. The tensors must be in host memory.
  absl::StatusOr<std::vector<ScoredBox>> Read(int64_t image, BoxFormat format) const;

  const TensorView* boxes = nullptr;    // [B, N, 4]
  const TensorView* scores = nullptr;   // [B, N]
  const TensorView* classes = nullptr;  // [B, N]
  const TensorView* counts = nullptr;   // [B]: the rows in use; the rest are padding
};

}  // namespace tensord::kernels
