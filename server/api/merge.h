#pragma once

#include "tensord/server/api/caller.h"
#include "tensord/server/monitor/metrics.h"

namespace tensord::server {

// The lists' boxes go through nms or fuse_boxes. Each result then takes its other values from its
// best part, and under the method merge the masks of all its parts.
absl::Status MergeDetections(Runtime& runtime, Metrics& metrics, const Caller& caller,
                             const v1::MergeRequest& request, v1::MergeResponse& response);

}  // namespace tensord::server
