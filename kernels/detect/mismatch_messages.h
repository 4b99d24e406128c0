// What a plan expects of a head's data, and the messages for a head that does not match.
#pragma once

#include "tensord/kernels/detect/detect.h"

namespace tensord::kernels {

Expectations ExpectationsOf(const DetectPlan& plan, const Geometry& geometry);

// What the shapes alone suggest.
std::vector<std::string> ShapeMismatches(const DetectPlan& plan, const Geometry& geometry,
                                         bool classes_given);
// `findings` is as in ImageNote.
std::vector<std::string> DataMismatches(const DetectPlan& plan, uint32_t findings);

absl::Status MismatchError(const std::vector<std::string>& mismatches);

}  // namespace tensord::kernels
