// The parts of resize-images that whoever builds a program around a model needs too.
#pragma once

#include "tensord/engine/ops/op.h"
#include "tensord/kernels/image/resize.h"

namespace tensord::engine {

absl::StatusOr<kernels::InputFormat> ReadInputFormat(const v1::ResizeImagesOp& op);
Shape BatchShape(const kernels::InputFormat& format, int64_t images);

// Of u8 [H, W, 3] or [B, H, W, 3].
absl::StatusOr<kernels::Size> SizeOfPixels(const TensorSpec& spec);

}  // namespace tensord::engine
