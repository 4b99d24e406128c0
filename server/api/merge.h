#pragma once

#include "tensord/server/api/caller.h"
#include "tensord/server/monitor/metrics.h"

namespace tensord::server {

// Runs nms or fuse_boxes on the boxes of all the lists. Each result takes its other values from the
// best detection that went into it. With the merge method, its mask is the union of the masks of
// all the detections that went into it.
absl::Status MergeDetections(Runtime& runtime, Metrics& metrics, const Caller& caller,
                             const v1::MergeRequest& request, v1::MergeResponse& response);

}  // namespace tensord::server
