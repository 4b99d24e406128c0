#pragma once

#include "tensord/kernels/portable.h"

namespace tensord::kernels {

// Finds, with SIMD and without converting them, the scores that may pass a threshold.
class ScoreFilter {
 public:
  ScoreFilter(const Floats& scores, float min_score);

  // Looks at `count` scores from `first` on. Writes to `hits`, which has room for them all, the
  // rising offsets of those that are NaN or at least `min_score`, and of some that are not.
  // Returns their number.
  int32_t Find(int64_t first, int32_t count, int32_t* hits) const;

 private:
  Floats scores_;
  int32_t least_bits_;  // A score's bits, as a signed integer, are below this only if it fails.
};

}  // namespace tensord::kernels
