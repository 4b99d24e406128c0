// Whether two answers to the same request of a benchmark agree.
#pragma once

#include <optional>

#include "tensord/v1/service.pb.h"

namespace tensord::cli {

// On a GPU, a model's rounding depends on the size of its batch, so its scores move a little.
struct ModelRounding {
  float score_threshold = 0;  // A detection whose score is near it may come or go.
};

// Detections must be identical, except that those of photos may differ by `rounding` if it is set.
// Tracks are ignored, since they depend on earlier frames.
bool Agree(const v1::JobResult& a, const v1::JobResult& b,
           const std::optional<ModelRounding>& rounding);

}  // namespace tensord::cli
