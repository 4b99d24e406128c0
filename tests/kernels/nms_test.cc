#include <chrono>
#include <numeric>

#include "tensord/tests/support/scenes.h"

namespace tensord::test {
namespace {

using Images = std::vector<std::vector<Candidate>>;

class NmsTest : public OpTest {
 protected:
  // The batch holds `copies` of the images.
  void ExpectReference(const Images& images, const std::string& attributes, int copies = 1) {
    SCOPED_TRACE(absl::StrCat(copies, " x ", images.size(), " x ", images[0].size(), " boxes, ",
                              attributes));
    std::vector<Survivors> expected;
    Images batch;
    for (size_t i = 0; i < images.size() * copies; ++i) {
      batch.push_back(images[i % images.size()]);
      expected.push_back(i < images.size()
                             ? ReferenceSuppress(images[i], Parse<v1::NmsOp>(attributes))
                             : expected[i % images.size()]);
    }
    const auto outputs = Run("nms", attributes, NmsOperands(batch));
    ASSERT_OK(outputs);
    ExpectSurvivors(*outputs, expected);
  }

  // On a GPU, a batch with too many pairs for the matrix takes the block or the tree.
  void ExpectReferenceAloneAndInABatch(const std::vector<Candidate>& image,
                                       const std::string& attributes) {
    ExpectReference({image}, attributes);
    const auto count = static_cast<int>(image.size());
    if (on_gpu() && count > 512 && count < 16384) {
      ExpectReference({image}, attributes, 16384 * 16384 / (count * count) + 2);
    }
  }

  void ExpectReferenceOnEveryScene(int32_t count, const std::string& attributes) {
    for (int scene = 0; scene < kScenes; ++scene) {
      SCOPED_TRACE(absl::StrCat("scene ", scene));
      ExpectReferenceAloneAndInABatch(MakeScene(static_cast<Scene>(scene), count, count + scene),
                                      attributes);
    }
  }

  std::vector<int32_t> Kept(const std::string& attributes, const Tensors& inputs) {
    const Tensors outputs = Run("nms", attributes, inputs).value();
    std::vector<int32_t> kept = Values<int32_t>(outputs.at("indices"));
    kept.resize(Values<int32_t>(outputs.at("counts"))[0]);
    return kept;
  }
};
TD_ON_EVERY_BACKEND(NmsTest);

// A warp, a chunk, a round or tile, and a level of the tree.
TEST_P(NmsTest, SizesAroundEveryBoundary) {
  for (const int32_t edge : {1, 32, 64, 256, 512, 1024, 2048}) {
    for (const int32_t count : {edge - 1, edge, edge + 1}) {
      ExpectReferenceOnEveryScene(count, "");
      ExpectReferenceOnEveryScene(count, "max_detections {value: 200}");
    }
  }
}

// Small enough for a race detector.
TEST_P(NmsTest, EveryPathOnSmallInputs) {
  for (const Scene scene : {Scene::kClusters, Scene::kPiles, Scene::kChain, Scene::kWholeNumbers}) {
    const Images large = {MakeScene(scene, 1500, 1)};
    ExpectReference({MakeScene(scene, 200, 1)}, "");
    ExpectReference(large, "");
    ExpectReference(large, "max_detections {value: 500}");
    ExpectReference(large, "suppression: SUPPRESSION_FAST max_candidates {value: 600}");
    ExpectReference(large, "suppression: SUPPRESSION_FAST max_candidates {value: 400}");
    ExpectReference(large, "suppression: SUPPRESSION_MERGE max_per_class {value: 9}");
    ExpectReference(
        large,
        "suppression: SUPPRESSION_SOFT_LINEAR max_per_class {value: 9} max_detections {value: 5}");
  }
  // Two distinct scores put more keys in one bin than a round holds.
  std::vector<Candidate> tied = MakeScene(Scene::kEqualScores, 2500, 1);
  tied[0].score = 0;
  ExpectReference({tied}, "max_detections {value: 500}");
}

TEST_P(NmsTest, LargeSizesAroundEveryBoundary) {
  for (const int32_t count : {11520, 11521, 16384, 16385, 32767, 32768, 32769}) {
    ExpectReference({MakeScene(Scene::kClusters, count, 1)}, "iou_threshold: 0.2");
  }
}

TEST_P(NmsTest, LargeHardScenes) { ExpectReferenceOnEveryScene(12000, ""); }

TEST_P(NmsTest, EveryOption) {
  for (const char* attributes : {
           "iou_threshold: 0",
           "iou_threshold: 0 iou_inclusive: true",
           "iou_threshold: 0.25 iou_inclusive: true",
           "iou_threshold: 0.9",
           "iou_threshold: 1",
           "iou_threshold: 1 iou_inclusive: true",
           "plus_one: true",
           "overlap: OVERLAP_IOS",
           "overlap: OVERLAP_IOS iou_threshold: 0.95 plus_one: true",
           "class_agnostic: true",
           "score_threshold {value: 0.5}",
           "score_threshold {value: 0.5} score_inclusive: true",
           "score_threshold {value: -0.25}",
           "suppression: SUPPRESSION_FAST",
           "suppression: SUPPRESSION_FAST max_detections {value: 700}",
           "suppression: SUPPRESSION_MERGE overlap: OVERLAP_IOS",
           "suppression: SUPPRESSION_MERGE max_detections {value: 9}",
           "suppression: SUPPRESSION_NONE",
           "suppression: SUPPRESSION_NONE max_detections {value: 100}",
           "max_detections {value: 0}",
           "max_detections {value: 1}",
           "max_detections {value: 1024} iou_threshold: 0.8",
           "max_detections {value: 1025} iou_threshold: 0.8",
           "max_candidates {value: 0}",
           "max_candidates {value: 64}",
           "max_candidates {value: 1500}",
           "max_candidates {value: 1500} max_detections {value: 300}",
           "max_per_class {value: 0}",
           "max_per_class {value: 3}",
           "max_per_class {value: 3} class_agnostic: true max_detections {value: 5}",
       }) {
    ExpectReferenceOnEveryScene(300, attributes);
    ExpectReferenceOnEveryScene(2100, attributes);
  }
}

// Areas that are subnormal or infinite, and positions that leave few bits for sizes.
TEST_P(NmsTest, ExtremeScalesAndOffsets) {
  const std::pair<float, float> maps[] = {{0x1p-76F, 0}, {0x1p-38F, 0}, {0x1p59F, 0}, {1, -1e8F}};
  for (const auto& [scale, offset] : maps) {
    for (const int32_t count : {600, 1500}) {
      std::vector<Candidate> boxes = MakeScene(Scene::kClusters, count, 1);
      for (Candidate& c : boxes) {
        for (float& edge : c.box) edge = edge * scale + offset;
      }
      ExpectReferenceAloneAndInABatch(boxes, "iou_threshold: 0.5 iou_inclusive: true");
      ExpectReferenceAloneAndInABatch(boxes, "iou_threshold: 0.8 max_detections {value: 1000}");
    }
  }
}

TEST_P(NmsTest, FewCandidatesOutOfMany) {
  for (const char* cap : {"1", "64", "150"}) {
    ExpectReferenceOnEveryScene(
        20000, absl::StrCat("max_detections {value: 64} max_candidates {value: ", cap, "}"));
  }
}

TEST_P(NmsTest, SoftSuppression) {
  for (const char* attributes : {
           "suppression: SUPPRESSION_SOFT_LINEAR iou_threshold: 0.3",
           "suppression: SUPPRESSION_SOFT_LINEAR score_threshold {value: 0.1}",
           "suppression: SUPPRESSION_SOFT_LINEAR max_per_class {value: 7}",
           "suppression: SUPPRESSION_SOFT_GAUSSIAN score_threshold {value: 0.05}",
           "suppression: SUPPRESSION_SOFT_GAUSSIAN sigma: 2 max_detections {value: 20}",
           "suppression: SUPPRESSION_SOFT_GAUSSIAN max_candidates {value: 50} class_agnostic: true",
       }) {
    for (const int32_t count : {0, 1, 100, 1100}) ExpectReferenceOnEveryScene(count, attributes);
  }
}

TEST_P(NmsTest, SoftSuppressionOfManyScatteredBoxes) {
  const Images images = {MakeScene(Scene::kClusters, 2500, 1),
                         MakeScene(Scene::kClusters, 2500, 2)};
  for (const char* attributes :
       {"GAUSSIAN", "GAUSSIAN score_threshold {value: 0.2} max_per_class {value: 300}",
        "LINEAR iou_threshold: 0.1 max_candidates {value: 1400} max_detections {value: 600}"}) {
    ExpectReference(images, absl::StrCat("suppression: SUPPRESSION_SOFT_", attributes));
  }
}

TEST_P(NmsTest, SoftSuppressionByHand) {
  const Tensors inputs = {{"boxes", F32({2, 4}, {0, 0, 4, 4, 0, 0, 4, 3})},
                          {"scores", F32({2}, {0.9F, 0.8F})}};
  const auto scores = [&](const char* attributes) {
    return Run("nms", attributes, inputs).value().at("scores");
  };
  EXPECT_TRUE(
      Matches(scores("suppression: SUPPRESSION_SOFT_LINEAR"), F32({1, 2}, {0.9F, 0.2F}), 1e-6));
  EXPECT_TRUE(Matches(scores("suppression: SUPPRESSION_SOFT_GAUSSIAN"),
                      F32({1, 2}, {0.9F, 0.259722F}), 1e-6));
}

TEST_P(NmsTest, EachImageOfABatchIsOnItsOwn) {
  for (const char* attributes :
       {"", "max_detections {value: 40}", "max_per_class {value: 2}",
        "score_threshold {value: 0.7}", "suppression: SUPPRESSION_MERGE",
        "suppression: SUPPRESSION_SOFT_LINEAR max_detections {value: 30}"}) {
    for (const int32_t count : {70, 1300}) {
      Images images;
      for (int i = 0; i < kScenes + 2; ++i)
        images.push_back(MakeScene(static_cast<Scene>(i % kScenes), count, 5));
      ExpectReference(images, attributes);
    }
  }
  ExpectReference(Images(1100, MakeScene(Scene::kWholeNumbers, 9, 1)), "");
}

TEST_P(NmsTest, RotatedBoxes) {
  for (const char* attributes :
       {"", "iou_threshold: 0", "overlap: OVERLAP_IOS", "suppression: SUPPRESSION_FAST",
        "max_detections {value: 1000} iou_threshold: 0.1",
        "suppression: SUPPRESSION_SOFT_LINEAR max_detections {value: 50}"}) {
    for (const int32_t count : {40, 150, 300, 1200}) {
      for (const Scene scene : {Scene::kClusters, Scene::kAllSizes, Scene::kPiles}) {
        std::vector<Candidate> boxes = MakeScene(scene, count, 3);
        Random random(count);
        for (Candidate& c : boxes) {
          c.box = {c.box[0] + 1e5F, c.box[1], c.box[2] - c.box[0], (c.box[3] - c.box[1]) / 3};
          c.angle = random.Below(50) == 0 ? NAN : random.Uniform(-4, 4);
        }
        ExpectReferenceAloneAndInABatch(
            boxes, absl::StrCat("box_format: BOX_FORMAT_CXCYWHA ", attributes));
      }
    }
  }
}

// On a GPU, the boxes that overlap an earlier block decide how the chain goes on in their own.
TEST_P(NmsTest, UnevenChainsOfEveryWidth) {
  for (const int32_t reach : {1, 2, 3, 5, 8, 9, 30, 300}) {
    Random random(reach);
    std::vector<Candidate> chain(4000);
    for (int32_t i = 0; Candidate & link : chain) {
      const float left = 3 * (static_cast<float>(i) + random.Uniform(-0.2F, 0.2F));
      const float width = 9 * (static_cast<float>(reach) + 0.5F);
      link = {{left, 0, left + width, 10}, static_cast<float>(-i), 0, i};
      ++i;
    }
    ExpectReferenceAloneAndInABatch(chain, "");
  }
}

TEST_P(NmsTest, MillionBoxChainKeepsEveryOther) {
  constexpr int32_t kCount = 1'000'000;
  std::vector<int32_t> expected(kCount / 2);
  for (int32_t i = 0; i < kCount / 2; ++i) expected[i] = 2 * i;
  EXPECT_TRUE(Kept("", NmsOperands({MakeScene(Scene::kChain, kCount, 1)})) == expected);
}

TEST_P(NmsTest, MillionBoxesInSeparateCopiesOfAScene) {
  // Whole coordinates, so that moving a copy changes no overlap.
  std::vector<Candidate> scene = MakeScene(Scene::kClusters, 1000, 2);
  for (Candidate& c : scene) {
    for (float& edge : c.box) edge = std::round(edge);
  }
  std::vector<Candidate> all;
  for (int copy = 0; copy < 1100; ++copy) {
    for (Candidate c : scene) {
      for (int i = 0; i < 4; ++i)
        c.box[i] += static_cast<float>(800 * (i % 2 == 0 ? copy % 33 : copy / 33));
      all.push_back(c);
    }
  }
  std::vector<int32_t> expected;
  for (const Candidate& c : ReferenceSuppress(scene, {}).kept) {
    for (int copy = 0; copy < 1100; ++copy) expected.push_back(copy * 1000 + c.index);
  }
  EXPECT_TRUE(Kept("", NmsOperands({all})) == expected);
}

// Nothing here overlaps enough, and no bound on a group of boxes can show it.
Tensors CrossedNeedles(int32_t count) {
  std::vector<Candidate> boxes(count);
  for (int32_t i = 0; i < count; ++i) {
    const auto place = static_cast<float>(i);
    boxes[i] = {{0, 0, 1000, 1e-4F}, -place, 0, i, place * 3 / static_cast<float>(count)};
  }
  return NmsOperands({boxes});
}

TEST_P(NmsTest, QuadraticInputCanBeInterrupted) {
  for (const char* method : {"SUPPRESSION_GREEDY", "SUPPRESSION_SOFT_GAUSSIAN"}) {
    std::atomic<int> checks = 0;
    const engine::Interrupt interrupt = [&] {
      return ++checks > 3 ? absl::DeadlineExceededError("late") : absl::OkStatus();
    };
    const std::string attributes =
        absl::StrCat("box_format: BOX_FORMAT_CXCYWHA suppression: ", method);
    EXPECT_TRUE(Fails(Run("nms", attributes, CrossedNeedles(300'000), interrupt),
                      absl::StatusCode::kDeadlineExceeded, "late"));
  }
  ExpectReference({MakeScene(Scene::kClusters, 100, 1)}, "");
}

TEST_P(NmsTest, QuadraticInputResumesAcrossSteps) {
  std::vector<int32_t> expected(on_gpu() ? 60'000 : 2'000);
  std::iota(expected.begin(), expected.end(), 0);
  const Tensors needles = CrossedNeedles(static_cast<int32_t>(expected.size()));
  EXPECT_TRUE(Kept("box_format: BOX_FORMAT_CXCYWHA", needles) == expected);
  EXPECT_TRUE(Kept("box_format: BOX_FORMAT_CXCYWHA suppression: SUPPRESSION_SOFT_LINEAR "
                   "max_candidates {value: 9000}",
                   needles) ==
              std::vector(expected.begin(),
                          expected.begin() + std::min<int64_t>(9000, std::ssize(expected))));
}

TEST_P(NmsTest, BoxFormatsAndTypes) {
  const std::map<std::string, std::vector<float>> formats = {
      {"XYXY", {0, 0, 10, 4, 2, 0, 12, 4, 0, 2, 10, 6}},
      {"YXYX", {0, 0, 4, 10, 0, 2, 4, 12, 2, 0, 6, 10}},
      {"XYWH", {0, 0, 10, 4, 2, 0, 10, 4, 0, 2, 10, 4}},
      {"CXCYWH", {5, 2, 10, 4, 7, 2, 10, 4, 5, 4, 10, 4}}};
  for (auto [format, boxes] : formats) {
    for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
      std::vector<float> scores = {0.75F, 0.5F, 0.25F};
      const auto outputs = Run("nms", "box_format: BOX_FORMAT_" + format,
                               {{"boxes", Narrowed(dtype, {3, 4}, boxes)},
                                {"scores", Narrowed(dtype, {3}, scores)},
                                {"classes", MakeTensor<int64_t>(DType::kI64, {3}, {-7, -7, -7})}});
      ASSERT_OK(outputs);
      ExpectSurvivors(*outputs, {{{{{0, 0, 10, 4}, 0.75F, -7, 0}, {{0, 2, 10, 6}, 0.25F, -7, 2}}}});
    }
  }
}

TEST_P(NmsTest, ScoresPerClass) {
  constexpr int32_t kCount = 900;
  constexpr int32_t kClasses = 40;
  const std::vector<Candidate> boxes = MakeScene(Scene::kClusters, kCount, 4);
  Random random(9);
  std::vector<float> scores;
  std::vector<Candidate> pairs;
  for (int32_t class_id = 0; class_id < kClasses; ++class_id) {
    for (Candidate c : boxes) {
      c.score = scores.emplace_back(static_cast<float>(random.Below(1000)) / 1000);
      c.class_id = class_id;
      pairs.push_back(c);
    }
  }
  const Tensors inputs = {{"boxes", NmsOperands({boxes}).at("boxes")},
                          {"scores", F32({1, kClasses, kCount}, scores)}};
  // The lower threshold passes more candidates than the first attempt has room for.
  for (const char* attributes : {"score_threshold {value: 0.9} max_per_class {value: 4}",
                                 "score_threshold {value: 0.01} max_detections {value: 50}",
                                 "score_threshold {value: 0.01} iou_threshold: 0"}) {
    const auto outputs = Run("nms", attributes, inputs);
    ASSERT_OK(outputs);
    ExpectSurvivors(*outputs, {ReferenceSuppress(pairs, Parse<v1::NmsOp>(attributes))});
  }
}

TEST_P(NmsTest, TilesBecomeOneListAndCutObjectsMerge) {
  // An object from x = 80 to 130 is cut by the first tile's edge at 100. The last row is padding.
  const Tensors inputs = {
      {"boxes", F32({2, 2, 4}, {80, 10, 100, 30, 5, 5, 15, 15, 5, 10, 45, 30, NAN, 0, 0, 0})},
      {"scores", F32({2, 2}, {0.9F, 0.5F, 0.8F, 1})},
      {"counts", I32({2}, {2, 1})},
      {"tile_offsets", I32({2, 2}, {0, 0, 85, 0})}};
  const Candidate other = {{5, 5, 15, 15}, 0.5F, 0, 1};
  ExpectSurvivors(Run("nms", "", inputs).value(),
                  {{{{{80, 10, 100, 30}, 0.9F, 0, 0}, {{90, 10, 130, 30}, 0.8F, 0, 2}, other}}});
  ExpectSurvivors(
      Run("nms", "suppression: SUPPRESSION_MERGE overlap: OVERLAP_IOS iou_threshold: 0.4", inputs)
          .value(),
      {{{{{80, 10, 130, 30}, 0.9F, 0, 0}, other}}});
}

TEST_P(NmsTest, BadDataIsFoundOnEveryPath) {
  for (const int64_t count : {2, 2000, 40000}) {
    std::vector<int64_t> classes(count);
    classes.back() = 1LL << 32;
    const std::pair<const char*, HostTensor> cases[] = {
        {"classes", MakeTensor<int64_t>(DType::kI64, {count}, classes)},
        {"counts", I32({1}, {-1})},
        {"tile_offsets", F32({1, 2}, {NAN, 0})}};
    for (const auto& [name, bad] : cases) {
      const Tensors inputs = {{"boxes", Zeros(DType::kF32, {count, 4})},
                              {"scores", Zeros(DType::kF32, {count})},
                              {name, bad}};
      EXPECT_TRUE(Fails(Run("nms", "", inputs), absl::StatusCode::kInvalidArgument, name)) << count;
    }
  }
}

TEST_P(NmsTest, BadArgumentsAreNamed) {
  const auto zeros = [](Shape shape, DType dtype = DType::kF32) {
    return Zeros(dtype, std::move(shape));
  };
  const struct {
    const char* attributes;
    Tensors changed;
    const char* message;
  } cases[] = {
      {"", {{"boxes", zeros({2, 5})}}, "boxes: expected the shape [N, 4] or [B, N, 4], got [2, 5]"},
      {"",
       {{"boxes", zeros({2, 4}, DType::kI32)}},
       "boxes: expected the type f32, f16 or bf16, got i32"},
      {"", {{"scores", zeros({3})}}, "scores: expected the shape [2], got [3]"},
      {"", {{"classes", F32({2}, {0, 0.5F})}}, "classes: expected whole numbers"},
      {"", {{"classes", MakeTensor<int64_t>(DType::kI64, {2}, {0, 1LL << 32})}}, "fit in 32 bits"},
      {"", {{"counts", I32({1}, {3})}}, "counts: expected values from 0 to 2"},
      {"", {{"tile_offsets", zeros({2, 2})}}, "tile_offsets: expected the shape [1, 2]"},
      {"", {{"tile_offsets", F32({1, 2}, {NAN, 0})}}, "tile_offsets: expected finite numbers"},
      {"",
       {{"boxes", zeros({65536, 0, 4})}, {"scores", zeros({65536, 0})}},
       "at most 65535 images"},
      {"iou_threshold: nan", {}, "iou_threshold: expected a number from 0 to 1, got nan"},
      {"iou_threshold: 1.5", {}, "iou_threshold: expected a number from 0 to 1, got 1.5"},
      {"score_threshold {value: nan}", {}, "score_threshold: expected a finite number"},
      {"sigma: 0", {}, "sigma: expected a finite number above 0"},
      {"max_detections {value: -1}", {}, "max_detections: expected 0 or more"},
      {"suppression: 77", {}, "suppression: expected a value from 0 to 6, got 77"},
      {"box_format: BOX_FORMAT_CXCYWHA plus_one: true",
       {{"boxes", zeros({2, 5})}},
       "expected upright boxes"},
  };
  for (auto [attributes, inputs, message] : cases) {
    inputs.insert({{"boxes", zeros({2, 4})}, {"scores", zeros({2})}});
    EXPECT_TRUE(Fails(Run("nms", attributes, inputs), absl::StatusCode::kInvalidArgument, message));
  }
}

}  // namespace
}  // namespace tensord::test
