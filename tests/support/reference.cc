#include "tensord/tests/support/reference.h"

#include <algorithm>
#include <cmath>

// The two pieces taken from the product, Exp and the rotated intersection, have tests of their own
// against independent values.
#include "tensord/kernels/boxes/rotated_box.h"

namespace tensord::test {
namespace {

bool Better(const Candidate& a, const Candidate& b) {
  return std::tuple(-a.score, a.index, a.class_id) < std::tuple(-b.score, b.index, b.class_id);
}

float Overlap(const Candidate& a, const Candidate& b, const v1::NmsOp& rules) {
  float shared = 0;
  float area_a = 0;
  float area_b = 0;
  if (a.angle && b.angle) {
    const auto rotated = [](const std::array<float, 4>& box, float angle) {
      return kernels::MakeRotated({box[0], box[1], box[2], box[3]}, angle);
    };
    shared = kernels::Intersection(rotated(a.box, *a.angle), rotated(b.box, *b.angle));
    area_a = std::abs(a.box[2] * a.box[3]);
    area_b = std::abs(b.box[2] * b.box[3]);
  } else {
    const float one = rules.plus_one() ? 1 : 0;
    const float width = std::min(a.box[2], b.box[2]) - std::max(a.box[0], b.box[0]) + one;
    const float height = std::min(a.box[3], b.box[3]) - std::max(a.box[1], b.box[1]) + one;
    if (width <= 0 || height <= 0) return 0;
    shared = width * height;
    area_a = (a.box[2] - a.box[0] + one) * (a.box[3] - a.box[1] + one);
    area_b = (b.box[2] - b.box[0] + one) * (b.box[3] - b.box[1] + one);
  }
  const float whole =
      rules.overlap() == v1::OVERLAP_IOS ? std::min(area_a, area_b) : area_a + area_b - shared;
  return whole > 0 && std::isfinite(whole) ? shared / whole : 0;
}

bool SameGroup(const Candidate& a, const Candidate& b, const v1::NmsOp& rules) {
  return rules.class_agnostic() || a.class_id == b.class_id;
}

bool Exceeds(float overlap, const v1::NmsOp& rules) {
  const float threshold = rules.has_iou_threshold() ? rules.iou_threshold() : 0.5F;
  return rules.iou_inclusive() ? overlap >= threshold : overlap > threshold;
}

bool Passes(float score, const v1::NmsOp& rules) {
  if (!rules.score_threshold().has_value()) return !std::isnan(score);
  const float threshold = rules.score_threshold().value();
  return rules.score_inclusive() ? score >= threshold : score > threshold;
}

std::vector<Candidate> Hard(const std::vector<Candidate>& sorted, const v1::NmsOp& rules) {
  if (rules.suppression() == v1::SUPPRESSION_NONE) return sorted;
  std::vector<Candidate> suppressors;
  std::vector<Candidate> kept;
  for (const Candidate& box : sorted) {
    const auto first =
        std::find_if(suppressors.begin(), suppressors.end(), [&](const Candidate& other) {
          return SameGroup(other, box, rules) && Exceeds(Overlap(other, box, rules), rules);
        });
    const bool dropped = first != suppressors.end();
    if (dropped && rules.suppression() == v1::SUPPRESSION_MERGE) {
      auto& into = kept[first - suppressors.begin()].box;
      into = {std::min(into[0], box.box[0]), std::min(into[1], box.box[1]),
              std::max(into[2], box.box[2]), std::max(into[3], box.box[3])};
    }
    if (!dropped) kept.push_back(box);
    if (!dropped || rules.suppression() == v1::SUPPRESSION_FAST) suppressors.push_back(box);
  }
  return kept;
}

std::vector<Candidate> Soft(std::vector<Candidate> rest, const v1::NmsOp& rules) {
  std::vector<Candidate> kept;
  while (!rest.empty()) {
    const auto best = std::min_element(rest.begin(), rest.end(), Better);
    kept.push_back(*best);
    rest.erase(best);
    for (Candidate& box : rest) {
      if (!SameGroup(kept.back(), box, rules)) continue;
      const float overlap = Overlap(kept.back(), box, rules);
      if (rules.suppression() == v1::SUPPRESSION_SOFT_GAUSSIAN) {
        box.score *=
            kernels::Exp(-(overlap * overlap) / (rules.has_sigma() ? rules.sigma() : 0.5F));
      } else if (Exceeds(overlap, rules)) {
        box.score *= 1 - overlap;
      }
    }
    std::erase_if(rest, [&](const Candidate& box) { return !Passes(box.score, rules); });
  }
  return kept;
}

bool Cut(std::vector<Candidate>& list, const v1::Cap& cap) {
  if (!cap.has_value() || std::ssize(list) <= cap.value()) return false;
  list.resize(cap.value());
  return true;
}

}  // namespace

Survivors ReferenceSuppress(std::vector<Candidate> candidates, const v1::NmsOp& rules) {
  Survivors result;
  result.invalid = static_cast<int32_t>(std::erase_if(candidates, [](const Candidate& c) {
    return std::isnan(c.score) || !std::isfinite(c.angle.value_or(0)) ||
           !std::all_of(c.box.begin(), c.box.end(), [](float v) { return std::isfinite(v); });
  }));
  std::erase_if(candidates, [&](const Candidate& c) { return !Passes(c.score, rules); });
  for (Candidate& c : candidates) {
    if (!c.angle && c.box[0] > c.box[2]) std::swap(c.box[0], c.box[2]);
    if (!c.angle && c.box[1] > c.box[3]) std::swap(c.box[1], c.box[3]);
  }
  std::sort(candidates.begin(), candidates.end(), Better);
  result.truncated = Cut(candidates, rules.max_candidates());
  const bool soft = rules.suppression() == v1::SUPPRESSION_SOFT_LINEAR ||
                    rules.suppression() == v1::SUPPRESSION_SOFT_GAUSSIAN;
  std::map<int32_t, int64_t> per_class;
  for (const Candidate& c : soft ? Soft(candidates, rules) : Hard(candidates, rules)) {
    if (rules.max_per_class().has_value() &&
        per_class[c.class_id]++ >= rules.max_per_class().value()) {
      result.truncated = true;
    } else {
      result.kept.push_back(c);
    }
  }
  result.truncated |= Cut(result.kept, rules.max_detections());
  return result;
}

void ExpectSurvivors(const Tensors& outputs, const std::vector<Survivors>& images,
                     double tolerance) {
  const HostTensor& indices = outputs.at(outputs.contains("anchors") ? "anchors" : "indices");
  const bool rotated = outputs.contains("rotated_boxes");
  const int64_t batch = std::ssize(images);
  const int64_t rows = indices.spec.dim(1);
  std::vector<int32_t> counts, invalid, want_indices, classes;
  std::vector<uint8_t> truncated;
  std::vector<float> scores, boxes;
  for (const Survivors& image : images) {
    counts.push_back(static_cast<int32_t>(image.kept.size()));
    invalid.push_back(image.invalid);
    truncated.push_back(image.truncated ? 1 : 0);
    for (int64_t row = 0; row < rows; ++row) {
      const Candidate c =
          row < counts.back() ? image.kept[row] : Candidate{.class_id = -1, .index = -1};
      want_indices.push_back(c.index);
      classes.push_back(c.class_id);
      scores.push_back(c.score);
      boxes.insert(boxes.end(), c.box.begin(), c.box.end());
      if (rotated) boxes.push_back(c.angle.value_or(0));
    }
  }
  ASSERT_TRUE(Matches(outputs.at("counts"), I32({batch}, counts)));
  ASSERT_TRUE(Matches(indices, I32({batch, rows}, want_indices)));
  EXPECT_TRUE(Matches(outputs.at("classes"), I32({batch, rows}, classes)));
  EXPECT_TRUE(Matches(outputs.at("scores"), F32({batch, rows}, scores)));
  EXPECT_TRUE(Matches(outputs.at(rotated ? "rotated_boxes" : "boxes"),
                      F32({batch, rows, rotated ? 5 : 4}, boxes), tolerance));
  EXPECT_TRUE(Matches(outputs.at("invalid"), I32({batch}, invalid)));
  EXPECT_TRUE(Matches(outputs.at("truncated"), MakeTensor(DType::kBool, {batch}, truncated)));
}

}  // namespace tensord::test
