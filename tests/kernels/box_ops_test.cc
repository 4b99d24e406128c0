#include <numbers>

#include "tensord/tests/support/scenes.h"

namespace tensord::test {
namespace {

using BoxOpsTest = OpTest;
TD_ON_EVERY_BACKEND(BoxOpsTest);

constexpr float kPi = std::numbers::pi_v<float>;
constexpr float kE = std::numbers::e_v<float>;
constexpr float kLn2 = std::numbers::ln2_v<float>;

struct Case {
  const char* op;
  const char* attributes;
  Tensors inputs;
  HostTensor expected;
};

std::vector<Case> Cases() {
  const HostTensor anchor = F32({1, 4}, {100, 50, 20, 10});
  const auto deltas = [&](const std::vector<float>& values) {
    return Tensors{{"deltas", F32({1, 4}, values)}, {"anchors", anchor}};
  };
  const auto box = [](const std::vector<float>& values) {
    return F32({1, std::ssize(values)}, values);
  };
  const Tensors pairs = {
      {"first", box({0, 0, 4, 4})},
      {"second", F32({5, 4}, {2, 0, 6, 4, 8, 4, 6, 0, 1, 1, 3, 3, 2, 2, 2, 2, NAN, 0, 1, 1})}};
  return {
      {"decode_boxes", "coding: CODING_SQUEEZEDET", deltas({0.5F, -1, kLn2, 0}),
       box({90, 35, 130, 45})},
      {"decode_boxes", "coding: CODING_SQUEEZEDET", deltas({0, 0, 2, 1}),
       box({100 - 20 * kE, 50 - 5 * kE, 100 + 20 * kE, 50 + 5 * kE})},
      {"decode_boxes",
       "coding: CODING_SQUEEZEDET image_size {width: 624 height: 96} shift {x: -50 y: 83}",
       deltas({0, 0, 0, 0}), box({0, 94.25F, 5, 95})},
      {"decode_boxes", "coding: CODING_SSD", deltas({5, -10, 5 * kLn2, 0}), box({90, 35, 130, 45})},
      {"decode_boxes", "coding: CODING_SSD variances: [1, 1, 1, 1] image_size {width: 2 height: 3}",
       deltas({0.5F, -1, kLn2, 0}), box({180, 105, 260, 135})},
      {"decode_boxes", "coding: CODING_RCNN", deltas({5, -10, 5 * kLn2, 1000}),
       box({90, -272.5F, 130, 352.5F})},
      {"decode_boxes",
       "coding: CODING_RCNN weights: [1, 1, 1, 1] max_size_delta {value: 0} anchor_format: "
       "BOX_FORMAT_XYXY",
       {{"deltas", F32({2, 1, 8}, {0, 0, 3, 3, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0})},
        {"anchors", F32({2, 1, 4}, {0, 0, 2, 2, 4, 4, 8, 8})}},
       F32({2, 1, 8}, {0, 0, 2, 2, 2, 0, 4, 2, 4, 4, 8, 8, 4, 8, 8, 12})},
      {"decode_boxes",
       "coding: CODING_SSD",
       {{"deltas", Zeros(DType::kF16, {2, 1, 4})}, {"anchors", anchor}},
       F32({2, 1, 4}, {90, 45, 110, 55, 90, 45, 110, 55})},
      {"decode_boxes",
       "coding: CODING_SSD",
       {{"deltas", F32({0, 4}, {})}, {"anchors", F32({0, 4}, {})}},
       F32({0, 4}, {})},
      {"generate_anchors",
       "input_size {width: 8 height: 4} grids {width: 2 height: 1} shapes: [1, 2, 3, 4]",
       {},
       F32({4, 4}, {2, 2, 1, 2, 2, 2, 3, 4, 6, 2, 1, 2, 6, 2, 3, 4})},
      {"generate_anchors",
       "input_size {width: 8 height: 4} grids: [{width: 1 height: 2}, {width: 1 height: 1}] "
       "shapes: [2, 2, 16, 2] "
       "shapes_per_grid: [1, 1] steps: [{x: 2 y: 1}, {x: 4 y: 4}] offset: 1 normalize: true clamp: "
       "true",
       {},
       F32({3, 4}, {0.25F, 0.25F, 0.25F, 0.5F, 0.25F, 0.5F, 0.25F, 0.5F, 0.5F, 1, 1, 0.5F})},
      {"convert_boxes",
       "to_format: BOX_FORMAT_CXCYWH",
       {{"boxes", box({1, 2, 5, 10})}},
       box({3, 6, 4, 8})},
      {"convert_boxes",
       "from_format: BOX_FORMAT_XYWH to_format: BOX_FORMAT_YXYX",
       {{"boxes", box({1, 2, 4, 8})}},
       box({2, 1, 10, 5})},
      {"convert_boxes",
       "from_format: BOX_FORMAT_CXCYWHA to_format: BOX_FORMAT_XYWH",
       {{"boxes", box({0, 0, 4, 2, kPi / 2})}},
       box({-1, -2, 2, 4})},
      {"clip_boxes",
       "image_size: [{width: 4 height: 9}, {width: 9 height: 3}]",
       {{"boxes", F32({2, 1, 4}, {-1, 2, 5, 6, NAN, 2, 5, INFINITY})}},
       F32({2, 1, 4}, {0, 2, 4, 6, NAN, 2, 5, 3})},
      {"undo_letterbox",
       "image_size {width: 1280 height: 720}",
       {{"boxes", box({100, 100, 540, 300})}},
       box({200, 0, 1080, 320})},
      {"box_iou", "", pairs, box({1.0F / 3, 0, 0.25F, 0, NAN})},
      {"box_iou", "metric: METRIC_IOS", pairs, box({0.5F, 0, 1, 0, NAN})},
      {"box_iou", "metric: METRIC_GIOU", pairs, box({1.0F / 3, -0.25F, 0.25F, 0, NAN})},
      {"box_iou", "metric: METRIC_DIOU", pairs,
       box({1.0F / 3 - 4.0F / 52, -25.0F / 80, 0.25F, 0, NAN})},
      {"box_iou", "plus_one: true", pairs, box({15.0F / 35, 0, 9.0F / 25, 1.0F / 25, NAN})},
      {"box_iou",
       "",
       {{"first", F32({2, 1, 4}, {0, 0, 1, 1, 0, 0, 2, 2})},
        {"second", F32({2, 2, 4}, {0, 0, 1, 1, 0, 0, 1, 2, 0, 0, 1, 1, 0, 0, 2, 4})}},
       F32({2, 1, 2}, {1, 0.5F, 0.25F, 0.5F})},
      {"box_iou", "", {{"first", box({0, 0, 1, 1})}, {"second", F32({0, 4}, {})}}, F32({1, 0}, {})},
      {"box_iou",
       "box_format: BOX_FORMAT_CXCYWHA",
       {{"first", box({7, 9, 10, 10, 0})}, {"second", box({7, 9, 10, 10, kPi / 4})}},
       box({0.70711F})},
      {"box_iou",
       "box_format: BOX_FORMAT_CXCYWHA",
       {{"first", box({7, 9, 100, 10, 1})}, {"second", box({7, 9, 100, 10, 1 + kPi / 2})}},
       box({1.0F / 19})},
  };
}

TEST_P(BoxOpsTest, Table) {
  for (const Case& c : Cases()) {
    const auto outputs = Run(c.op, c.attributes, c.inputs);
    ASSERT_OK(outputs);
    const double tolerance = std::string(c.op) == "decode_boxes" ? 2e-4 : 1e-5;
    EXPECT_TRUE(Matches(outputs->begin()->second, c.expected, tolerance))
        << c.op << " " << c.attributes;
  }
}

TEST_P(BoxOpsTest, RotatedBoxAgainstItselfIsOneAnywhere) {
  constexpr int64_t kCount = 5000;
  Random random(1);
  std::vector<float> values;
  for (int64_t i = 0; i < kCount; ++i) {
    const float reach = std::pow(10.0F, random.Uniform(0, 8));
    values.insert(values.end(),
                  {random.Uniform(-reach, reach), random.Uniform(-reach, reach),
                   std::exp(random.Uniform(-3, 8)), std::exp(random.Uniform(-3, 8)),
                   i % 4 == 0 ? static_cast<float>(i) * kPi / 16 : random.Uniform(-7, 7)});
  }
  const HostTensor boxes = F32({kCount, 1, 5}, values);
  const auto outputs =
      Run("box_iou", "box_format: BOX_FORMAT_CXCYWHA", {{"first", boxes}, {"second", boxes}});
  ASSERT_OK(outputs);
  EXPECT_TRUE(
      Matches(outputs->at("overlaps"), F32({kCount, 1, 1}, std::vector<float>(kCount, 1)), 1e-4));
}

TEST_P(BoxOpsTest, BadArgumentsAreNamed) {
  const HostTensor two = Zeros(DType::kF32, {2, 4});
  const HostTensor rotated = Zeros(DType::kF32, {2, 5});
  const std::tuple<const char*, const char*, Tensors, const char*> cases[] = {
      {"decode_boxes", "", {{"deltas", two}, {"anchors", two}}, "coding: expected a value"},
      {"decode_boxes", "coding: CODING_SSD", {{"deltas", two}}, "anchors: expected a tensor"},
      {"decode_boxes",
       "coding: CODING_SSD",
       {{"deltas", rotated}, {"anchors", two}},
       "deltas: expected the shape"},
      {"decode_boxes",
       "coding: CODING_SSD",
       {{"deltas", two}, {"anchors", Zeros(DType::kF32, {3, 4})}},
       "[2, 4] or [1, 2, 4], got [3, 4]"},
      {"decode_boxes",
       "coding: CODING_SSD variances: [1, 2]",
       {{"deltas", two}, {"anchors", two}},
       "expected 4 values, got 2"},
      {"decode_boxes",
       "coding: CODING_RCNN weights: [1, 0, 1, 1]",
       {{"deltas", two}, {"anchors", two}},
       "weights: expected a finite number above 0"},
      {"generate_anchors",
       "input_size {width: 1 height: 1} shapes: [1, 1]",
       {},
       "grids: expected from 1"},
      {"generate_anchors",
       "input_size {width: 1 height: 1} shapes: [1]",
       {},
       "shapes: expected pairs"},
      {"generate_anchors",
       "input_size {width: 1 height: 1} shapes: [1, 1] grids {width: 2000000000 height: "
       "2000000000}",
       {},
       "expected at most"},
      {"generate_anchors",
       "input_size {width: 1 height: 1} shapes: [1, 1] grids {width: 1 height: 1} shapes_per_grid: "
       "[2]",
       {},
       "add up to 1"},
      {"convert_boxes",
       "to_format: BOX_FORMAT_CXCYWHA",
       {{"boxes", two}},
       "to_format: expected an upright format"},
      {"clip_boxes", "", {{"boxes", two}}, "image_size: expected a size"},
      {"undo_letterbox", "", {{"boxes", two}}, "image_size: expected a size"},
      {"box_iou",
       "",
       {{"first", two}, {"second", Zeros(DType::kF32, {1, 2, 4})}},
       "second: expected the shape [2, 4]"},
      {"box_iou",
       "box_format: BOX_FORMAT_CXCYWHA metric: METRIC_GIOU",
       {{"first", rotated}, {"second", rotated}},
       "expected upright boxes"},
  };
  for (const auto& [op, attributes, inputs, message] : cases) {
    EXPECT_TRUE(Fails(Run(op, attributes, inputs), absl::StatusCode::kInvalidArgument, message));
  }
}

}  // namespace
}  // namespace tensord::test
