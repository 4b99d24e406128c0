#pragma once

#include "tensord/kernels/detect/detect.h"
#include "tensord/v1/detection_ops.pb.h"

namespace tensord::engine {

absl::StatusOr<const kernels::HeadTraits*> TraitsOf(v1::Head head);

// The head's own settings, changed by what the message sets.
absl::StatusOr<kernels::DetectOptions> ReadDetectOptions(const v1::DetectOp& op);

}  // namespace tensord::engine
