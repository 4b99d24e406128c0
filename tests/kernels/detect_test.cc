// Small heads whose answers are worked out by hand.
#include "tensord/tests/support/reference.h"

namespace tensord::test {
namespace {

using DetectTest = OpTest;
TD_ON_EVERY_BACKEND(DetectTest);

TEST_P(DetectTest, MapsBoxesToEachSourceImage) {
  // The box 100, 100, 540, 300 in both images.
  const Tensors head = {
      {"predictions", F32({2, 5, 1}, {320, 200, 440, 200, 1, 320, 200, 440, 200, 1})}};
  const std::pair<const char*, std::vector<float>> cases[] = {
      {"", {100, 100, 540, 300, 100, 100, 540, 300}},
      {"image_size {width: 1280 height: 720} image_size {width: 160 height: 320}",
       {200, 0, 1080, 320, 0, 50, 160, 150}},
      {"image_size {width: 1280 height: 720} clip: false",
       {200, -80, 1080, 320, 200, -80, 1080, 320}},
      // 99 lines of padding: 49 above.
      {"image_size {width: 640 height: 541}", {100, 51, 540, 251, 100, 51, 540, 251}},
      {"input_size {width: 1280 height: 1280} image_size {width: 640 height: 640}",
       {50, 50, 270, 150, 50, 50, 270, 150}},
      {"image_size {width: 1000 height: 900} scale: 0.5 pad {x: 0 y: 10}",
       {200, 180, 1000, 580, 200, 180, 1000, 580}},
      {"scale: 2 pad {x: 20 y: 0} shift {x: 1 y: -60}", {41, -10, 261, 90, 41, -10, 261, 90}},
  };
  for (const auto& [attributes, boxes] : cases) {
    const auto outputs = Run("detect", absl::StrCat("head: HEAD_YOLOV8 ", attributes), head);
    ASSERT_OK(outputs);
    EXPECT_TRUE(Matches(outputs->at("boxes"), F32({2, 1, 4}, boxes), 1e-3)) << attributes;
  }
}

TEST_P(DetectTest, Yolov5KeepsTheFractionOfItsPadding) {
  const auto outputs = Run("detect", "head: HEAD_YOLOV5 image_size {width: 640 height: 541}",
                           {{"predictions", F32({1, 1, 6}, {320, 200, 440, 200, 0.5F, 0.8F})}});
  ASSERT_OK(outputs);
  ExpectSurvivors(*outputs, {{{{{100, 50.5F, 540, 250.5F}, 0.4F, 0, 0}}}});
}

TEST_P(DetectTest, SqueezeDetClipsEachImageBeforeSuppression) {
  // Two anchors, which overlap enough only once the smaller image has clipped the second.
  const std::vector<float> image = {0, 0, 2, 1, 0, 0, 0, 0, 0, 0, 0, 0};
  std::vector<float> both = image;
  both.insert(both.end(), image.begin(), image.end());
  const auto outputs = Run("detect",
                           "head: HEAD_SQUEEZEDET scale: 1 image_size {width: 11 height: 11} "
                           "image_size {width: 99 height: 99}",
                           {{"predictions", F32({2, 6, 1, 2}, both)},
                            {"anchors", F32({2, 4}, {5, 5, 10, 10, 20, 5, 40, 10})}});
  ASSERT_OK(outputs);
  EXPECT_TRUE(Matches(outputs->at("anchors"), I32({2, 2}, {0, -1, 0, 1})));
}

TEST_P(DetectTest, RotatedBoxesScaleAndKeepTheirAngle) {
  const auto outputs = Run("detect", "head: HEAD_YOLO_OBB image_size {width: 1280 height: 720}",
                           {{"predictions", F32({1, 6, 1}, {100, 200, 40, 10, 1, 1.5707964F})}});
  ASSERT_OK(outputs);
  EXPECT_TRUE(
      Matches(outputs->at("rotated_boxes"), F32({1, 1, 5}, {200, 120, 80, 20, 1.5707964F})));
  EXPECT_TRUE(Matches(outputs->at("boxes"), F32({1, 1, 4}, {190, 80, 210, 160}), 1e-3));
}

TEST_P(DetectTest, MasksAreCroppedAndPacked) {
  // One coefficient; the prototype is positive in columns 1 to 8. The second anchor is no
  // candidate.
  std::vector<float> protos(30);
  for (int i = 0; i < 30; ++i) protos[i] = i % 10 >= 1 && i % 10 <= 8 ? 1 : -3;
  const Tensors inputs = {{"predictions", F32({1, 6, 2}, {60, 0, 10, 0, 80, 0, 20, 0, 1, 0, 2, 0})},
                          {"protos", F32({1, 1, 3, 10}, protos)}};
  const std::string attributes = "head: HEAD_YOLO_SEG input_size {width: 100 height: 30} ";
  const auto outputs = Run("detect", attributes + "image_size {width: 200 height: 40}", inputs);
  ASSERT_OK(outputs);
  EXPECT_TRUE(Matches(outputs->at("masks"),
                      MakeTensor<uint8_t>(DType::kU8, {1, 2, 3, 2},
                                          {0x3F, 0x80, 0x3F, 0x80, 0, 0, 0, 0, 0, 0, 0, 0})));
  EXPECT_TRUE(Matches(outputs->at("mask_grids"), F32({1, 6}, {0, -10, 200, 50, 10, 3})));

  // Twice as wide: column 17 lies a quarter of the way from 1 to -3, which is not above 0.
  const auto wide = Run(
      "detect", attributes + "mask_size {width: 20 height: 1} max_detections {value: 1}", inputs);
  ASSERT_OK(wide);
  EXPECT_TRUE(Matches(wide->at("masks"),
                      MakeTensor<uint8_t>(DType::kU8, {1, 1, 1, 3}, {0x0F, 0xFF, 0x80})));
}

TEST_P(DetectTest, TilesJoinIntoOneImage) {
  // Per tile, two anchors of cx, cy, w, h, score and one keypoint. A person is cut at x = 640.
  const Tensors inputs = {
      {"predictions",
       F32({2, 8, 2}, {620, NAN, 50,  0,  40, 0,  20, 0,  0.7F, 1,    610, 0,   50,  0,  1,    0,
                       300, 140, 300, 50, 10, 70, 10, 20, 0.5F, 0.9F, 301, 150, 302, 55, 0.5F, 1})},
      {"tile_offsets", F32({2, 2}, {0, 0, 500, 0})}};
  const auto merged = Run("detect", "head: HEAD_YOLO_POSE", inputs);
  ASSERT_OK(merged);
  const Candidate other = {{795, 295, 805, 305}, 0.5F, 0, 0};
  ExpectSurvivors(*merged, {{{{{600, 40, 675, 60}, 0.9F, 0, 1}, other}, 1}});
  EXPECT_TRUE(Matches(merged->at("tiles"), I32({1, 4}, {1, 1, -1, -1})));
  EXPECT_TRUE(Matches(merged->at("keypoints"),
                      F32({1, 4, 1, 3}, {650, 55, 1, 801, 302, 0.5F, 0, 0, 0, 0, 0, 0})));

  ExpectSurvivors(
      Run("detect", "head: HEAD_YOLO_POSE tile_suppression: SUPPRESSION_GREEDY", inputs).value(),
      {{{{{605, 40, 675, 60}, 0.9F, 0, 1}, other}, 1}});
  ExpectSurvivors(
      Run("detect", "head: HEAD_YOLO_POSE tile_overlap: OVERLAP_IOU max_detections {value: 1}",
          inputs)
          .value(),
      {{{{{605, 40, 675, 60}, 0.9F, 0, 1}, {{600, 40, 640, 60}, 0.7F, 0, 0}}, 1, true}});
}

TEST_P(DetectTest, RotatedTilesAreSuppressed) {
  const auto outputs =
      Run("detect", "head: HEAD_YOLO_OBB",
          {{"predictions", F32({2, 6, 1}, {600, 50, 40, 10, 0.8F, 1, 101, 50, 40, 10, 0.9F, 1})},
           {"tile_offsets", I32({2, 2}, {0, 0, 500, 0})}});
  ASSERT_OK(outputs);
  ExpectSurvivors(*outputs, {{{{{601, 50, 40, 10}, 0.9F, 0, 0, 1.0F}}}});
}

TEST_P(DetectTest, BadArgumentsAreNamed) {
  const auto head = [](Shape shape, Tensors others = {}) {
    others["predictions"] = Zeros(DType::kF32, std::move(shape));
    return others;
  };
  const auto with = [](const char* name, Shape shape) {
    return Tensors{{name, Zeros(DType::kF32, std::move(shape))}};
  };
  const Tensors yolo = head({2, 6, 8});
  const std::tuple<const char*, Tensors, const char*> cases[] = {
      {"", yolo, "detect: head: expected a value, got none"},
      {"head: HEAD_YOLOV8", {}, "predictions: expected a tensor, got none"},
      {"head: HEAD_YOLOV8", head({84, 100}),
       "expected the shape [B, 4+C, A] with C >= 1, got [84, 100]"},
      {"head: HEAD_YOLOV8", head({1, 4, 100}), "got [1, 4, 100]"},
      {"head: HEAD_YOLOV8", head({1, 8400, 6}), "looks transposed"},
      {"head: HEAD_YOLOV5", head({1, 6, 8400}), "looks transposed"},
      {"head: HEAD_YOLOV8 num_classes: 3", yolo, "with C = 3, got [2, 6, 8]"},
      {"head: HEAD_YOLOV8",
       {{"predictions", Zeros(DType::kI32, {1, 6, 8})}},
       "f32, f16 or bf16, got i32"},
      {"head: HEAD_YOLOV8", head({1, 6, 8}, with("anchors", {8, 4})), "anchors: expected none"},
      {"head: HEAD_YOLOV8", head({0, 6, 1LL << 40}), "expected at most"},
      {"head: HEAD_SSD", head({1, 8, 6}), "anchors: expected a tensor, got none"},
      {"head: HEAD_SSD", head({1, 8, 6}, with("anchors", {7, 4})),
       "expected the shape [8, 4], got [7, 4]"},
      {"head: HEAD_SSD scale: 2", head({1, 8, 6}, with("anchors", {8, 4})),
       "input_size: expected a size"},
      {"head: HEAD_SQUEEZEDET", head({1, 16, 2, 3}, with("anchors", {13, 4})),
       "expected the shape [6 K, 4]"},
      {"head: HEAD_SQUEEZEDET", head({1, 15, 2, 3}, with("anchors", {12, 4})), "for K = 2"},
      {"head: HEAD_RCNN", head({1, 8, 3}, with("boxes", {1, 8, 12})),
       "proposals: expected a tensor"},
      {"head: HEAD_DETR", head({1, 8, 3}, with("boxes", {1, 7, 4})),
       "boxes: expected the shape [1, 8, 4]"},
      {"head: HEAD_YOLO_POSE", head({1, 9, 8}), "[B, 4+C+3K, A]"},
      {"head: HEAD_YOLO_SEG", head({1, 37, 8}, with("protos", {2, 32, 4, 4})),
       "protos: expected the shape [1, M, H, W]"},
      {"head: HEAD_YOLOV8", head({2, 6, 8}, with("tile_offsets", {3, 2})),
       "tile_offsets: expected the shape [2, 2]"},
      {"head: HEAD_YOLOV8 score_threshold {value: nan}", yolo,
       "score_threshold: expected a finite number, got nan"},
      {"head: HEAD_YOLOV8 iou_threshold: nan", yolo,
       "iou_threshold: expected a number from 0 to 1"},
      {"head: HEAD_YOLOV8 class_thresholds: [0.5]", yolo, "one for each of the 2 classes, got 1"},
      {"head: HEAD_YOLOV8 class_thresholds: [0.5, nan]", yolo,
       "class_thresholds: expected a finite number"},
      {"head: HEAD_YOLOV8 only_classes: [2]", yolo, "expected ids from 0 to 1, got 2"},
      {"head: HEAD_YOLOV8 image_size {width: 5}", yolo, "above 0, got 5x0"},
      {"head: HEAD_YOLOV8 image_size: [{width: 1 height: 1}, {width: 1 height: 1}, {width: 1 "
       "height: 1}]",
       yolo, "one for each of the 2 images, got 3"},
      {"head: HEAD_YOLOV8 scale: 0", yolo, "scale: expected a finite number above 0"},
      {"head: HEAD_YOLOV8 clip: true", yolo, "clip: expected an image_size"},
      {"head: HEAD_YOLOV8 variances: [1, 1, 1, 1]", yolo, "variances: expected none"},
  };
  for (const auto& [attributes, inputs, message] : cases) {
    EXPECT_TRUE(
        Fails(Run("detect", attributes, inputs), absl::StatusCode::kInvalidArgument, message));
  }
}

}  // namespace
}  // namespace tensord::test
