#include "tensord/cli/bench_check.h"

#include <functional>
#include <numbers>

#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

namespace tensord::cli {
namespace {

constexpr ModelRounding kGpuRounding = {.score_threshold = 0.25F};
using Change = std::function<void(v1::Detections&)>;

// Three detections, of which the last is just above the threshold.
v1::JobResult PhotoAnswer(const Change& change = nullptr) {
  v1::JobResult result;
  v1::Detections& found = *result.mutable_detect_photos()->add_photos()->mutable_detections();
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
      R"(boxes: [0, 0, 100, 100, 300, 0, 400, 100, 600, 0, 700, 100] scores: [0.9, 0.89, 0.251]
         classes: [0, 0, 1] anchors: [5, 6, 7] keypoints: [50, 50, 1, 350, 50, 1, 650, 50, 1]
         rotated_boxes: [50, 50, 90, 20, 0, 350, 50, 90, 20, 0, 650, 50, 90, 20, 0])",
      &found));
  found.mutable_masks()->set_bits(std::string(48, '\x0f'));
  if (change) change(found);
  return result;
}

void KeepFirst(v1::Detections& found, int count) {
  found.mutable_boxes()->Truncate(4 * count);
  found.mutable_scores()->Truncate(count);
  found.mutable_classes()->Truncate(count);
  found.mutable_anchors()->Truncate(count);
  found.mutable_keypoints()->Truncate(3 * count);
  found.mutable_rotated_boxes()->Truncate(5 * count);
  found.mutable_masks()->mutable_bits()->resize(size_t{16} * count);
}

TEST(BenchCheck, AllowsRoundingOnlyOnAGpu) {
  const std::vector<Change> changes = {
      [](auto& found) { found.set_scores(0, 0.901F); },
      [](auto& found) { found.set_boxes(0, 1); },
      [](auto& found) { found.set_keypoints(0, 51); },
      [](auto& found) { found.mutable_masks()->mutable_bits()->front() = '\x1f'; },
      [](auto& found) { KeepFirst(found, 2); },
      [](auto& found) {
        found.set_rotated_boxes(2, 20);
        found.set_rotated_boxes(3, 90);
        found.set_rotated_boxes(4, std::numbers::pi_v<float> / 2);
      },
  };
  EXPECT_TRUE(Agree(PhotoAnswer(), PhotoAnswer(), std::nullopt));
  for (size_t i = 0; i < changes.size(); ++i) {
    EXPECT_TRUE(Agree(PhotoAnswer(), PhotoAnswer(changes[i]), kGpuRounding)) << i;
    EXPECT_FALSE(Agree(PhotoAnswer(), PhotoAnswer(changes[i]), std::nullopt)) << i;
  }
}

TEST(BenchCheck, NoticesAWrongAnswerOnAGpu) {
  const std::vector<Change> changes = {
      [](auto& found) { found.set_scores(0, 0.99F); },
      [](auto& found) { found.set_boxes(0, 60); },
      [](auto& found) { found.set_classes(1, 3); },
      [](auto& found) { found.set_keypoints(3, 320); },
      [](auto& found) { found.set_keypoints(2, 0); },
      [](auto& found) { found.set_rotated_boxes(4, 0.5F); },
      [](auto& found) { found.mutable_masks()->mutable_bits()->replace(16, 16, 16, '\xf0'); },
      [](auto& found) { KeepFirst(found, 1); },
      [](auto& found) { KeepFirst(found, 0); },
  };
  for (size_t i = 0; i < changes.size(); ++i) {
    EXPECT_FALSE(Agree(PhotoAnswer(), PhotoAnswer(changes[i]), kGpuRounding)) << i;
    EXPECT_FALSE(Agree(PhotoAnswer(changes[i]), PhotoAnswer(), kGpuRounding)) << i;
  }
  const auto two = PhotoAnswer([](auto& found) { KeepFirst(found, 2); });
  EXPECT_FALSE(Agree(two, PhotoAnswer([](auto& found) { KeepFirst(found, 1); }), kGpuRounding));
}

}  // namespace
}  // namespace tensord::cli
