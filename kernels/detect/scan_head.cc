#include "tensord/kernels/detect/scan_head.h"

#include "tensord/kernels/arguments.h"
#include "tensord/kernels/detect/described_scanner.h"
#include "tensord/kernels/detect/head_scanner.h"
#include "tensord/kernels/detect/head_tensors.h"
#include "tensord/kernels/detect/level_cap.h"
#include "tensord/kernels/suppress/scan.h"

namespace tensord::kernels {
namespace {

template <typename Decoder>
absl::Status ScanPlanes(Context& context, const Candidates& candidates,
                        const HeadScanner<Decoder>& scanner) {
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) {
      // The scan of planes gives each class to one warp, so a few classes would leave it idle.
      constexpr int32_t kFewClasses = 4;
      return scanner.decoder.classes <= kFewClasses
                 ? ScanEachAnchorCuda(context, candidates, scanner)
                 : ScanPlanesCuda(context, candidates, scanner);
    }
  }
  SampleOnCpu(candidates, scanner);
  return ScanPlanesCpu(context, candidates, scanner);
}

absl::Status ScanRows(Context& context, const Candidates& candidates,
                      const HeadScanner<SsdDecoder>& scanner) {
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) return ScanRowsCuda(context, candidates, scanner);
  }
  SampleOnCpu(candidates, scanner);
  return ScanRowsCpu(context, candidates, scanner);
}

template <typename Decoder>
absl::Status ScanSoftmax(Context& context, const Candidates& candidates,
                         const HeadScanner<Decoder>& scanner) {
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) return ScanSoftmaxCuda(context, candidates, scanner);
  }
  SampleOnCpu(candidates, scanner);
  return RunScannerCpu(context, candidates, scanner);
}

absl::Status ScanSqueezeDet(Context& context, const Candidates& candidates,
                            const HeadScanner<SqueezeDetDecoder>& scanner, int32_t max_candidates) {
  if (candidates.multi_label) return RunScanner(context, candidates, scanner);
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) {
      return ScanSqueezeDetCuda(context, candidates, scanner, max_candidates);
    }
  }
  return ScanSqueezeDetCpu(context, candidates, scanner);
}

absl::Status ScanEachAnchor(Context& context, const Candidates& candidates,
                            const HeadScanner<Yolov5Decoder>& scanner) {
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda)
      return ScanEachAnchorCuda(context, candidates, scanner);
  }
  SampleOnCpu(candidates, scanner);
  return ScanObjectnessCpu(context, candidates, scanner);
}

HeadData DataOf(const DetectPlan& plan, const DetectInputs& inputs) {
  return {.predictions = AsFloats(inputs.predictions),
          .priors = AsFloats(inputs.anchors != nullptr ? inputs.anchors : inputs.proposals),
          .boxes = AsFloats(inputs.boxes),
          .anchors = plan.layout.anchors,
          .classes = plan.layout.labels,
          .extras = static_cast<int32_t>(plan.shape.extras),
          .cells = static_cast<int32_t>(plan.shape.cells),
          .shapes = static_cast<int32_t>(plan.shape.anchors / Max<int64_t>(plan.shape.cells, 1)),
          .coder = plan.coder};
}

absl::Status RunOwnScan(Context& context, const DetectPlan& plan, const HeadData& data,
                        const Rule& rule, const Candidates& candidates) {
  const Lookup<float> min_score = rule.min_score;
  const Expectations& expected = plan.expected;
  switch (plan.head) {
    case Head::kYoloObb:
      return ScanPlanes(context, candidates,
                        HeadScanner<YoloObbDecoder>{{{data}}, min_score, expected});
    case Head::kSsd:
      return ScanRows(context, candidates, {{data}, min_score, expected});
    case Head::kYolov5:
      return ScanEachAnchor(context, candidates, {{data}, min_score, expected});
    case Head::kSqueezeDet:
      return ScanSqueezeDet(context, candidates, {{data}, min_score}, rule.max_candidates);
    case Head::kRcnn:
      return ScanSoftmax(context, candidates,
                         HeadScanner<RcnnDecoder>{{data}, min_score, expected});
    case Head::kDetr:
      return ScanSoftmax(context, candidates,
                         HeadScanner<DetrDecoder>{{data}, min_score, expected});
    default:
      return ScanPlanes(context, candidates, HeadScanner<YoloDecoder>{{data}, min_score, expected});
  }
}

// An objectness is at most 1, so a class's own probability must be at least the score. Each bound
// leaves room for rounding.
void SetFloors(const DetectPlan& plan, DescribedScanner& scanner) {
  const HeadDescription& head = plan.description;
  const double score = scanner.min_score.common;
  const bool has_objectness = plan.places.Has(kObjectnessSlot);
  if (head.activation == Activation::kNone && !has_objectness)
    scanner.floor = scanner.min_score.common;
  if (has_objectness && head.objectness == ObjectnessRule::kProduct)
    scanner.least_objectness = scanner.min_score.common;
  const double least =
      0.999 * (head.objectness == ObjectnessRule::kRootOfProduct ? score * score : score);
  if (score <= 0 || least < 1e-30) return;
  const double probability = Min(least, 0.999);
  if (head.activation == Activation::kNone && has_objectness)
    scanner.floor = static_cast<float>(least);
  if (head.activation == Activation::kSigmoid)
    scanner.floor = static_cast<float>(std::log(probability / (1 - probability)));
  scanner.softmax_floor = static_cast<float>(std::log(probability) - 0.01);
}

absl::Status RunDescribedScan(Context& context, const DetectPlan& plan, const DetectInputs& inputs,
                              const Rule& rule, const Lookup<ImageMap>& maps,
                              const Candidates& candidates) {
  const HeadDescription& head = plan.description;
  DescribedScanner scanner = {.min_score = rule.min_score,
                              .first_class = head.background == Background::kFirst ? 1 : 0,
                              .class_limit = plan.class_limit,
                              .table_length = static_cast<int32_t>(plan.shape.classes),
                              .least_side = head.least_side,
                              .maps_boxes = head.maps_before_suppression,
                              .maps = maps,
                              .counts = AsIntegers(inputs.counts),
                              .expected = plan.expected,
                              .head = DescribeTensors(plan, inputs)};
  SetFloors(plan, scanner);
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) return ScanDescribedCuda(context, candidates, scanner);
  }
  return ScanDescribedCpu(context, candidates, scanner);
}

absl::Status CapLevels(Context& context, const DetectPlan& plan, const Candidates& candidates) {
  const std::optional<int64_t> most = plan.description.max_per_level;
  if (!most || *most >= candidates.most_per_image()) return absl::OkStatus();
  LevelCap cap = {.most = static_cast<uint32_t>(*most)};
  for (const LevelLayout& level : plan.places.levels)
    cap.first_indices[cap.levels++] = level.first_anchor * candidates.labels;
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) return CapLevelsCuda(context, candidates, cap);
  }
  return CapLevelsCpu(context, candidates, cap);
}

}  // namespace

absl::Status ScanHead(Context& context, const DetectPlan& plan, const DetectInputs& inputs,
                      const Rule& rule, const Lookup<ImageMap>& maps,
                      const Candidates& candidates) {
  if (plan.has_own_scan) {
    HeadData data = DataOf(plan, inputs);
    data.maps = maps;
    return RunOwnScan(context, plan, data, rule, candidates);
  }
  TD_RETURN_IF_ERROR(RunDescribedScan(context, plan, inputs, rule, maps, candidates));
  return CapLevels(context, plan, candidates);
}

}  // namespace tensord::kernels
