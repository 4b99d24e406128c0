// Internal to the library: CallOptions::filter_anchors.
#pragma once

#include <vector>

#include "tensord/v1/service.pb.h"

namespace tensord::internal {

// Removes from one request the anchors that cannot pass the score threshold. The remaining anchors
// keep their order, so ties are broken as they would be without the filter.
class AnchorFilter {
 public:
  // Writes the filtered request to `fewer`. Returns false, and leaves `fewer` untouched, if the
  // request must be sent unfiltered.
  bool Apply(const v1::DetectRequest& request, v1::DetectRequest& fewer);

  // These turn the response's anchors back into indices of the whole head, if Apply() was true.
  void Restore(v1::DetectResponse& response) const;
  void Restore(v1::JobResult& result) const;

 private:
  std::vector<std::vector<int32_t>> sent_;  // The original indices of the anchors sent, by image.
};

}  // namespace tensord::internal
