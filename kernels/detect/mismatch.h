// Signs that a head's data is not what its description says. A scan looks for them in the
// candidates that it has found anyway, and in a small sample of anchors, and writes nothing unless
// it sees one.
#pragma once

#include <algorithm>
#include <atomic>

#include "tensord/kernels/suppress/candidates.h"

namespace tensord::kernels {

enum Oddity : uint32_t {
  kScoreAboveOne = 1 << 0,
  kTinyBox = 1 << 1,
  kFarBox = 1 << 2,
  kDecodedBox = 1 << 3,  // Its values are too large to be offsets from a cell.
  kBadClass = 1 << 4,
  kBadCount = 1 << 5,
  kBadVisibility = 1 << 6,
  // These three hold for most of the sampled anchors.
  kNoProbabilities = 1 << 7,
  kNoLogits = 1 << 8,
  kNoBackground = 1 << 9,
};

inline constexpr Oddity kSampledOddities[] = {kNoProbabilities, kNoLogits, kNoBackground};

struct Expectations {
  static constexpr int kSampledAnchors = 32;
  static constexpr int kSampledScores = 8;
  // An oddity is reported if at least this many sampled anchors have it.
  static constexpr int kMostOfSample = 24;
  // Quantised probabilities can lie a little outside 0 to 1.
  static constexpr float kSlack = 0.05F;

  // An anchor with a low score holds no object, so its box may be anything.
  TD_PORTABLE static bool IsConfident(float score) { return score >= 0.25F && score < kInfinity; }

  TD_PORTABLE static void Note(Tally& tally, uint32_t oddities) {
#ifdef __CUDA_ARCH__
    atomicOr(&tally.oddities, oddities);
#else
    std::atomic_ref(tally.oddities).fetch_or(oddities);
#endif
  }

  TD_PORTABLE void CheckScore(Tally& tally, float score) const {
    // An infinite score suggests corrupt data, not a wrong head.
    if (!(score > highest_score && score < kInfinity)) return;
    Note(tally, kScoreAboveOne);
    const auto bits = std::bit_cast<uint32_t>(score);
#ifdef __CUDA_ARCH__
    atomicMax(&tally.highest_score, bits);
#else
    const std::atomic_ref highest(tally.highest_score);
    for (uint32_t seen = highest; seen < bits && !highest.compare_exchange_weak(seen, bits);) {
    }
#endif
  }

  // Checks a confident candidate's box, which has ordered corners and is not yet mapped.
  TD_PORTABLE void CheckBox(Tally& tally, const Box& box) const {
    const float reach = Max(Max(fabsf(box.x1), fabsf(box.y1)), Max(fabsf(box.x2), fabsf(box.y2)));
    if (reach < tiny && reach > 0) Note(tally, kTinyBox);
    if (box.x1 + box.x2 > 2 * far.x || box.y1 + box.y2 > 2 * far.y) Note(tally, kFarBox);
  }

  TD_PORTABLE static int32_t SampledAnchor(int index, int32_t anchors) {
    return static_cast<int32_t>(int64_t{index} * anchors / kSampledAnchors);
  }
  // From the first of an anchor's scores to its last.
  TD_PORTABLE static int32_t SampledScore(int index, int32_t scores) {
    return index * (scores - 1) / (kSampledScores - 1);
  }

  // `values` are an anchor's sampled scores, before their activation.
  TD_PORTABLE uint32_t OdditiesOf(const float (&values)[kSampledScores]) const {
    float lowest = values[0];
    float highest = values[0];
    for (int i = 1; i < kSampledScores - 1; ++i)
      lowest = Min(lowest, values[i]), highest = Max(highest, values[i]);
    const float last = values[kSampledScores - 1];
    // For most queries, a softmax DETR's last logit is far above the others.
    uint32_t found = last < 0 && last < highest + 2 ? kNoBackground : 0U;
    lowest = Min(lowest, last), highest = Max(highest, last);
    if (lowest < -kSlack || highest > 1 + kSlack) found |= kNoProbabilities;
    if (lowest >= 0 && highest <= 1 && (highest > 0 || zeros_pass)) found |= kNoLogits;
    return found & sampled;
  }

  float highest_score = kInfinity;
  float tiny = 0;  // No box lies wholly within this distance of the origin.
  struct {
    float x = kInfinity, y = kInfinity;
  } far;                    // No centre lies beyond this.
  uint32_t sampled = 0;     // The oddities to look for in the sample.
  bool zeros_pass = false;  // A logit of 0 makes a candidate.
};

// `scanner.Sample(image, anchor)` gives one anchor's oddities. scan_sample.cuh has the GPU's form.
template <typename Scanner>
void SampleOnCpu(const Candidates& candidates, const Scanner& scanner) {
  for (int image = 0; image < candidates.images && scanner.expected.sampled != 0; ++image) {
    uint32_t found[Expectations::kSampledAnchors];
    for (int i = 0; i < Expectations::kSampledAnchors; ++i) {
      found[i] = scanner.Sample(image, Expectations::SampledAnchor(i, candidates.anchors));
    }
    for (const Oddity oddity : kSampledOddities) {
      if (std::ranges::count(found, oddity, [&](uint32_t all) { return all & oddity; }) >=
          Expectations::kMostOfSample) {
        Expectations::Note(candidates.tallies[image], oddity);
      }
    }
  }
}

}  // namespace tensord::kernels
