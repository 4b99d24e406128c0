// Chooses and runs the scan that turns a head into candidates.
#pragma once

#include "tensord/kernels/detect/detect.h"

namespace tensord::kernels {

// `maps` is for the heads that map their boxes before suppression.
absl::Status ScanHead(Context& context, const DetectPlan& plan, const DetectInputs& inputs,
                      const Rule& rule, const Lookup<ImageMap>& maps, const Candidates& candidates);

}  // namespace tensord::kernels
