// Seeded random heads against the plain reference.
#include <algorithm>

#include <absl/strings/str_replace.h>

#include "tensord/tests/support/random_heads.h"

namespace tensord::test {
namespace {

// The documented defaults, as attributes that nms has too.
std::string DefaultRules(v1::Head head) {
  switch (head) {
    case v1::HEAD_YOLOV5:
      return "score_threshold {value: 0.25} iou_threshold: 0.45 max_detections {value: 300}";
    case v1::HEAD_SSD:
      return "score_threshold {value: 0.5} iou_threshold: 0.45 max_detections {value: 200}";
    case v1::HEAD_SQUEEZEDET:
      return "iou_threshold: 0.4 suppression: SUPPRESSION_FAST max_candidates {value: 64}";
    case v1::HEAD_RCNN:
      return "score_threshold {value: 0.05} iou_threshold: 0.5 max_detections {value: 100}";
    case v1::HEAD_DETR:
      return "score_threshold {value: 0.5} suppression: SUPPRESSION_NONE max_detections {value: "
             "100}";
    default:
      return "score_threshold {value: 0.25} iou_threshold: 0.7 max_detections {value: 300}";
  }
}

v1::NmsOp Rules(v1::Head head, const std::string& changes) {
  auto rules = Parse<v1::NmsOp>(DefaultRules(head));
  const auto changed = Parse<v1::NmsOp>(changes);
  if (changed.has_score_threshold()) rules.clear_score_threshold();
  if (changed.has_max_candidates()) rules.clear_max_candidates();
  if (changed.has_max_detections()) rules.clear_max_detections();
  rules.MergeFrom(changed);
  return rules;
}

Survivors Reference(const std::vector<DecodedAnchor>& anchors, const v1::DetectOp& op,
                    v1::NmsOp rules) {
  const auto fails = [](float score, const v1::Threshold& threshold) {
    return threshold.has_value() && score <= threshold.value();
  };
  const auto threshold_of = [&](int32_t class_id) {
    v1::Threshold threshold = rules.score_threshold();
    if (!op.class_thresholds().empty()) threshold.set_value(op.class_thresholds(class_id));
    return threshold;
  };
  const auto wanted = [&](int32_t class_id) {
    const auto& only = op.only_classes();
    return only.empty() || std::find(only.begin(), only.end(), class_id) != only.end();
  };
  const bool multi_label = op.has_multi_label()
                               ? op.multi_label()
                               : op.head() == v1::HEAD_SSD || op.head() == v1::HEAD_RCNN;
  std::vector<Candidate> candidates;
  for (const DecodedAnchor& anchor : anchors) {
    std::vector<Candidate> offered = anchor.by_class;
    if (!multi_label && !offered.empty()) {
      const auto value = [&](const Candidate& c) {
        return anchor.logits.empty() ? c.score : anchor.logits[c.class_id];
      };
      offered = {*std::max_element(
          offered.begin(), offered.end(), [&](const Candidate& a, const Candidate& b) {
            return !std::isnan(value(a)) && (std::isnan(value(b)) || value(a) < value(b));
          })};
    }
    const bool gated =
        std::all_of(anchor.by_class.begin(), anchor.by_class.end(), [&](const Candidate& c) {
          return !wanted(c.class_id) || fails(anchor.gate, threshold_of(c.class_id));
        });
    for (const Candidate& c : offered) {
      const float least_side =
          std::min(std::abs(c.box[2] - c.box[0]), std::abs(c.box[3] - c.box[1]));
      const bool valid =
          !std::isnan(c.score) && std::isfinite(c.box[0] + c.box[1] + c.box[2] + c.box[3]);
      const bool too_small = op.head() == v1::HEAD_RCNN && valid && least_side < 0.01F;
      if (!gated && !too_small && wanted(c.class_id) && !fails(c.score, threshold_of(c.class_id))) {
        candidates.push_back(c);
      }
    }
  }
  if (!op.class_thresholds().empty()) rules.clear_score_threshold();
  return ReferenceSuppress(candidates, rules);
}

class DetectRandomTest : public OpTest {
 protected:
  // `rules` are the attributes that nms has too, and `options` the rest.
  void ExpectReference(v1::Head head, const HeadSize& size, const std::string& rules = "",
                       const std::string& options = "") {
    const std::string attributes = absl::StrCat(
        "head: ", v1::Head_Name(head), " num_classes: ", size.classes, " ", rules, " ", options);
    SCOPED_TRACE(absl::StrCat(size.images, " x ", size.anchors, " ", DTypeName(size.dtype),
                              size.hostile ? " hostile " : " ", attributes));
    const RandomHead random = MakeRandomHead(head, size, size.anchors + size.classes);
    std::vector<Survivors> expected;
    expected.reserve(random.images.size());
    for (const auto& image : random.images) {
      expected.push_back(Reference(image, Parse<v1::DetectOp>(attributes), Rules(head, rules)));
    }
    const auto outputs = Run("detect", attributes, random.operands);
    ASSERT_OK(outputs);
    ExpectSurvivors(*outputs, expected);
  }

  // Those with scans of their own. tests/e2e/test_described_heads.py holds the general scan to
  // these.
  static std::vector<v1::Head> Heads() {
    std::vector<v1::Head> heads;
    for (int head = 1; head <= v1::HEAD_DETR; ++head) heads.push_back(static_cast<v1::Head>(head));
    return heads;
  }
};
TD_ON_EVERY_BACKEND(DetectRandomTest);

TEST_P(DetectRandomTest, EveryHeadTypeAndAlignment) {
  for (const v1::Head head : Heads()) {
    for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
      for (const auto& [anchors, classes] :
           {std::pair{3, 1}, {129, 3}, {129, 5}, {132, 81}, {600, 9}}) {
        for (const char* labels : {"multi_label: false", "multi_label: true"}) {
          ExpectReference(head, {2, anchors, classes, dtype}, "", labels);
          ExpectReference(head, {2, anchors, classes, dtype, true}, "", labels);
        }
      }
    }
  }
}

TEST_P(DetectRandomTest, EveryHeadsDefaultsAndOptions) {
  const std::pair<const char*, const char*> cases[] = {
      {"", ""},
      {"score_threshold {}", "multi_label: false"},
      {"score_threshold {} max_detections {} max_candidates {}", "multi_label: true"},
      {"score_threshold {value: 0}", "multi_label: true"},
      {"score_threshold {value: -0.5}", "multi_label: false"},
      {"class_agnostic: true suppression: SUPPRESSION_GREEDY", "multi_label: true"},
      {"suppression: SUPPRESSION_FAST max_candidates {value: 30}", ""},
      {"suppression: SUPPRESSION_SOFT_GAUSSIAN max_detections {value: 25}", ""},
      {"max_per_class {value: 2}", ""},
      {"", "only_classes: [1, 3]"},
      {"", "only_classes: [1, 3] multi_label: true class_thresholds: [0, 0.5, 0, 0.0625]"},
      {"", "class_thresholds: [0.9, 0.5, 0.25, 0.0625] multi_label: false"},
  };
  for (const v1::Head head : Heads()) {
    for (const auto& [rules, options] : cases) {
      ExpectReference(head, {3, 420, 4, DType::kF32, true}, rules, options);
      // On a GPU, a head of more than four classes may take another scan.
      ExpectReference(head, {3, 420, 5, DType::kF32, true}, rules,
                      absl::StrReplaceAll(options, {{"0.0625]", "0.0625, 0.25]"}}));
    }
  }
}

// Small enough for a race detector.
TEST_P(DetectRandomTest, EveryPathOnSmallInputs) {
  for (const v1::Head head : Heads()) {
    ExpectReference(head, {2, 300, 12, DType::kF32, true}, "", "multi_label: false");
    ExpectReference(head, {2, 300, 12, DType::kF16, true}, "", "multi_label: true");
  }
  ExpectReference(v1::HEAD_SQUEEZEDET, {8, 8193, 1});
}

TEST_P(DetectRandomTest, MoreCandidatesThanTheFirstAttemptHolds) {
  for (const char* cap : {"max_detections {value: 300}", "max_detections {}"}) {
    ExpectReference(v1::HEAD_YOLOV8, {2, 8452, 8},
                    absl::StrCat("score_threshold {value: 0.001} iou_threshold: 0.1 ", cap),
                    "multi_label: true");
  }
  ExpectReference(v1::HEAD_YOLOV8, {1, 17000, 2, DType::kF16}, "score_threshold {}");
  ExpectReference(v1::HEAD_SQUEEZEDET, {2, 16848, 3});
}

TEST_P(DetectRandomTest, SqueezeDetsBestFewOfMany) {
  for (const char* rules : {"", "max_candidates {value: 0}", "max_candidates {value: 512}",
                            "max_candidates {value: 513}", "score_threshold {value: 0.9}",
                            "suppression: SUPPRESSION_SOFT_LINEAR"}) {
    ExpectReference(v1::HEAD_SQUEEZEDET, {4, 17100, 3, DType::kF32, true}, rules);
    ExpectReference(v1::HEAD_SQUEEZEDET, {70, 2100, 5, DType::kBF16, true}, rules);
  }
  ExpectReference(v1::HEAD_SQUEEZEDET, {4, 17100, 3}, "", "only_classes: [1]");
  for (const int32_t cap : {65, 66}) {
    ExpectReference(v1::HEAD_SQUEEZEDET, {1000, 66, 1},
                    absl::StrCat("max_candidates {value: ", cap, "}"));
  }
}

TEST_P(DetectRandomTest, EmptyAndWideBatches) {
  ExpectReference(v1::HEAD_YOLOV8, {0, 8, 2});
  ExpectReference(v1::HEAD_YOLOV8, {2, 0, 2});
  ExpectReference(v1::HEAD_SSD, {2, 0, 2});
  ExpectReference(v1::HEAD_YOLOV8, {1030, 8, 2});
  ExpectReference(v1::HEAD_YOLOV8, {1, 40, 1200});
}

}  // namespace
}  // namespace tensord::test
