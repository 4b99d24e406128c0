#include "tensord/tests/support/scenes.h"

#include <cmath>

namespace tensord::test {
namespace {

std::array<float, 4> Around(float x, float y, float width, float height) {
  return {x - width / 2, y - height / 2, x + width / 2, y + height / 2};
}

// A report of the object with this number.
std::array<float, 4> Report(int32_t object, float side, Random& random) {
  const auto fixed = [object](uint32_t salt) {
    uint32_t hash = (object + 1) * salt;
    hash = (hash ^ hash >> 15) * 0x2C1B3C6DU;
    return static_cast<float>((hash ^ hash >> 12) & 0xFFFFFF) * 0x1p-24F;
  };
  const float width = 16 + 48 * fixed(0x9E3779B1);
  const float height = 16 + 48 * fixed(0x85EBCA6B);
  const std::array jitter = {random.Uniform(-0.2F, 0.2F), random.Uniform(-0.2F, 0.2F),
                             random.Uniform(0.8F, 1.2F), random.Uniform(0.8F, 1.2F)};
  return Around(side * fixed(0xC2B2AE35) + width * jitter[0],
                side * fixed(0x27D4EB2F) + height * jitter[1], width * jitter[2],
                height * jitter[3]);
}

float Hostile(float usual, Random& random) {
  constexpr float kValues[] = {NAN,   INFINITY, -INFINITY, 3e38F, -3e38F,
                               1e19F, -1e19F,   1e-30F,    0,     -0.0F};
  return random.Below(12) == 0 ? kValues[random.Below(std::size(kValues))] : usual;
}

}  // namespace

std::vector<Candidate> MakeScene(Scene scene, int32_t count, uint32_t seed) {
  Random random(seed);
  const int32_t objects = count / 8 + 1;
  const float side = 48 * std::sqrt(static_cast<float>(objects));
  std::vector<Candidate> boxes(count);
  for (int32_t i = 0; i < count; ++i) {
    const auto place = static_cast<float>(i);
    Candidate& c = boxes[i] = {Report(random.Below(objects), side, random), random.Uniform(), 0, i};
    switch (scene) {
      case Scene::kClusters:
        break;
      case Scene::kIdentical:
        c.box = Around(static_cast<float>(random.Below(5)) * 7, 0, 20, 20);
        break;
      case Scene::kPiles:
        c.box = Report(i * 6 / count, 40, random);
        c.score = -place;
        break;
      case Scene::kChain:
      case Scene::kDenseChain:
        c.box = Around(3 * place, 0, scene == Scene::kChain ? 10 : 3000, 10);
        c.score = -place;
        break;
      case Scene::kAllSizes: {
        const float size = std::pow(side, random.Uniform());
        const std::array at = {random.Uniform(0, side), random.Uniform(0, side)};
        c.box = Around(at[0], at[1], size, size * random.Uniform(0.5F, 2));
        break;
      }
      case Scene::kEqualScores:
        c.score = 0.5F;
        break;
      case Scene::kManyClasses:
        c.box = Report(random.Below(3), 40, random);
        c.class_id = (random.Below(objects) - 5) * 4096;
        break;
      case Scene::kWholeNumbers:
        for (float& edge : c.box) edge = static_cast<float>(random.Below(12) - 4);
        c.score = static_cast<float>(random.Below(9) - 4) / 4;
        c.class_id = random.Below(3);
        break;
      case Scene::kHostile:
        for (float& edge : c.box) edge = Hostile(edge, random);
        c.score = Hostile(c.score, random);
        break;
    }
  }
  return boxes;
}

Tensors NmsOperands(const std::vector<std::vector<Candidate>>& images) {
  std::vector<float> boxes;
  std::vector<float> scores;
  std::vector<int32_t> classes;
  int64_t values = 4;
  for (const auto& image : images) {
    for (const Candidate& c : image) {
      boxes.insert(boxes.end(), c.box.begin(), c.box.end());
      if (c.angle) {
        boxes.push_back(*c.angle);
        values = 5;
      }
      scores.push_back(c.score);
      classes.push_back(c.class_id);
    }
  }
  const int64_t batch = std::ssize(images);
  const int64_t count = std::ssize(images[0]);
  return {{"boxes", F32({batch, count, values}, boxes)},
          {"scores", F32({batch, count}, scores)},
          {"classes", I32({batch, count}, classes)}};
}

}  // namespace tensord::test
