// The lists of detections that a Merge request sends or names.
#pragma once

#include <list>

#include "tensord/server/api/caller.h"
#include "tensord/server/state/runtime.h"
#include "tensord/v1/service.pb.h"

namespace tensord::server {

inline constexpr int kMaxMergedLists = 4096;
inline constexpr int kLongestMaskSide = 1 << 16;

// What each detection of a list has beside its box, score and class.
struct DetectionExtras {
  static DetectionExtras Of(const v1::Detections& detections);
  bool operator==(const DetectionExtras&) const = default;

  bool rotated = false;
  int keypoint_values = 0;
  bool masks = false;
};

struct MergeList {
  const v1::Detections& found;
  std::string stored_as;
  float x = 0;  // Its offset.
  float y = 0;
};

// After Gather(), each list's arrays have consistent lengths, and all the non-empty lists have the
// same extras.
struct MergeLists {
  absl::Status Gather(Runtime& runtime, const Caller& caller, const v1::MergeRequest& request);

  std::vector<MergeList> lists;
  DetectionExtras extras;
  int64_t detections = 0;
  std::list<v1::Detections> read;  // Owns the lists that were read from the store.
};

}  // namespace tensord::server
