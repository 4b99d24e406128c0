// Seeded scenes of boxes, from the usual to the hard.
#pragma once

#include <random>

#include "tensord/tests/support/reference.h"

namespace tensord::test {

class Random {
 public:
  explicit Random(uint32_t seed) : engine_(seed) {}

  float Uniform(float low = 0, float high = 1) {
    return low + (high - low) * static_cast<float>(engine_() >> 8) * 0x1p-24F;
  }
  int32_t Below(int32_t end) { return static_cast<int32_t>(engine_() % end); }

 private:
  std::mt19937 engine_;
};

enum class Scene {
  kClusters,    // Each object is reported 8 times.
  kIdentical,   // A few piles of equal boxes.
  kPiles,       // Piles of nearly equal boxes, one pile's scores all above the next's.
  kChain,       // Each box overlaps the next, and scores fall along the chain.
  kDenseChain,  // The same, where each overlaps hundreds.
  kAllSizes,    // From one pixel to the whole image.
  kEqualScores,
  kManyClasses,
  kWholeNumbers,  // Small whole coordinates: exact ties with a threshold, no area, flipped corners.
  kHostile,       // NaN, infinities, and numbers near the limits of f32.
};

inline constexpr int kScenes = static_cast<int>(Scene::kHostile) + 1;

std::vector<Candidate> MakeScene(Scene scene, int32_t count, uint32_t seed);

// The operands of nms for images with equally many boxes.
Tensors NmsOperands(const std::vector<std::vector<Candidate>>& images);

}  // namespace tensord::test
