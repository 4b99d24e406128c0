// Keeps only the best candidates of each level of a head, between its scan and suppression.
#pragma once

#include "tensord/kernels/context.h"
#include "tensord/kernels/detect/head_layout.h"

namespace tensord::kernels {

struct LevelCap {
  TD_PORTABLE int LevelOf(Key key) const {
    int level = 0;
    for (int i = 1; i < kMaxHeadLevels; ++i)
      level += i < levels && KeyIndex(key) >= first_indices[i] ? 1 : 0;
    return level;
  }

  // False if the image's candidates overflowed the buffer, since it will be scanned again.
  TD_PORTABLE bool AppliesTo(const Candidates& candidates, int image) const {
    const uint32_t count = candidates.tallies[image].candidates;
    return count > most && count <= static_cast<uint32_t>(candidates.capacity);
  }

  uint32_t most = 0;
  int levels = 0;
  uint32_t first_indices[kMaxHeadLevels] = {};  // Of each level's keys.
};

// Both move the count of removed keys from each tally's `candidates` to its `capped`.
absl::Status CapLevelsCpu(Context& context, const Candidates& candidates, const LevelCap& cap);
absl::Status CapLevelsCuda(Context& context, const Candidates& candidates, const LevelCap& cap);

}  // namespace tensord::kernels
