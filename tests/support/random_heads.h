// Seeded random heads, each with the plain decoding of its every anchor and class.
#pragma once

#include "tensord/tests/support/scenes.h"

namespace tensord::test {

struct HeadSize {
  int32_t images = 1;
  int32_t anchors = 0;  // For squeezedet, a multiple of 3.
  int32_t classes = 0;
  DType dtype = DType::kF32;
  bool hostile = false;  // Some values are NaN or infinite.
};

struct DecodedAnchor {
  std::vector<Candidate> by_class;
  std::vector<float> logits;  // If there are any, they choose the best class, by its id.
  float gate = INFINITY;      // This must pass the score threshold too.
};

struct RandomHead {
  Tensors operands;
  std::vector<std::vector<DecodedAnchor>> images;
};

RandomHead MakeRandomHead(v1::Head head, const HeadSize& size, uint32_t seed);

}  // namespace tensord::test
