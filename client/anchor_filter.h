// Internal to the library: CallOptions::filter_anchors.
#pragma once

#include <vector>

#include "tensord/v1/service.pb.h"

namespace tensord::internal {

// Leaves out of one request the anchors that cannot become candidates. Those that stay keep their
// order, so ties fall as before.
class AnchorFilter {
 public:
  // False, with `fewer` untouched, if the request has to go as it is.
  bool Apply(const v1::DetectRequest& request, v1::DetectRequest& fewer);

  // These turn the response's anchors back into indices of the whole head, if Apply() was true.
  void Restore(v1::DetectResponse& response) const;
  void Restore(v1::JobResult& result) const;

 private:
  std::vector<std::vector<int32_t>> sent_;  // By image.
};

}  // namespace tensord::internal
