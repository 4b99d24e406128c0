// Makes candidates of a head's anchors, through its decoder. See suppress/scan.h.
#pragma once

#include "tensord/kernels/context.h"
#include "tensord/kernels/detect/decoders.h"
#include "tensord/kernels/detect/mismatch.h"

namespace tensord::kernels {

// Whether `score` takes the place of `best` in a scan by rising class. A NaN is the largest value.
TD_PORTABLE bool Outscores(float score, float best) { return !(score <= best) && !IsNan(best); }

template <typename Decoder>
struct HeadScanner {
  Decoder decoder;
  Lookup<float> min_score;  // As in Rule.
  Expectations expected = {};

  TD_PORTABLE uint32_t Sample(int image, int32_t anchor) const {
    const Row row = decoder.Peek(image, anchor);
    float values[Expectations::kSampledScores];
    for (int i = 0; i < Expectations::kSampledScores; ++i) {
      values[i] = decoder.Value(row, Expectations::SampledScore(i, decoder.logits()));
    }
    return expected.OdditiesOf(values);
  }

  // True for a NaN score too, so that it gets counted.
  TD_PORTABLE bool Passes(float score, int32_t label) const {
    const float least = min_score[label];
    return !(score < least) && !IsNan(least);
  }

  template <typename Sink>
  TD_PORTABLE void Offer(const Candidates& candidates, int image, int32_t anchor, int32_t label,
                         float score, Sink& sink) const {
    if (!Passes(score, label)) return;
    if (IsNan(score) || !decoder.Store(candidates, image, anchor, label)) return sink.Invalid();
    // Read before any other write, so that the compiler can spare the load.
    const Box box = candidates.boxes[candidates.Slot(image, anchor, label)];
    if (Decoder::TooSmall(box)) return;
    sink.Add(MakeKey(score, anchor * candidates.labels + label));
    Check(candidates.tallies[image], box, score);
  }

  // Looks for mismatches in a candidate. `box` is read only if the score is high.
  TD_PORTABLE void Check(Tally& tally, const Box& box, float score) const {
    if (!Expectations::IsConfident(score)) return;
    expected.CheckBox(tally, box);
    expected.CheckScore(tally, score);
  }

  template <typename Sink>
  TD_PORTABLE void operator()(const Candidates& candidates, int image, int32_t item,
                              Sink& sink) const {
    if (Decoder::kFirstClass >= decoder.classes) return;
    const int32_t anchor = decoder.AnchorAt(item);
    const Row row = decoder.Open(image, anchor);
    if (Decoder::Excludes(row, min_score.common)) return;
    if (candidates.multi_label) {
      for (int32_t label = Decoder::kFirstClass; label < decoder.classes; ++label) {
        const float score = decoder.Score(row, label);
        if (!(score < min_score.common)) Offer(candidates, image, anchor, label, score, sink);
      }
      return;
    }
    float best = -kInfinity;
    int32_t best_label = Decoder::kFirstClass;
    for (int32_t label = Decoder::kFirstClass; label < decoder.classes; ++label) {
      const float value =
          Decoder::kRanksByValue ? decoder.Value(row, label) : decoder.Score(row, label);
      if (Outscores(value, best)) {
        best = value;
        best_label = label;
      }
    }
    Offer(candidates, image, anchor, best_label, decoder.Score(row, best_label), sink);
  }
};

// Faster scans that give the same candidates as RunScanner. Those of planes and rows read the
// scores with wide loads, and do nothing else for the ones below the threshold.

template <typename Decoder>
absl::Status ScanPlanesCpu(Context& context, const Candidates& candidates,
                           const HeadScanner<Decoder>& scanner);
template <typename Decoder>
absl::Status ScanPlanesCuda(Context& context, const Candidates& candidates,
                            const HeadScanner<Decoder>& scanner);

absl::Status ScanRowsCpu(Context& context, const Candidates& candidates,
                         const HeadScanner<SsdDecoder>& scanner);
absl::Status ScanRowsCuda(Context& context, const Candidates& candidates,
                          const HeadScanner<SsdDecoder>& scanner);

absl::Status ScanObjectnessCpu(Context& context, const Candidates& candidates,
                               const HeadScanner<Yolov5Decoder>& scanner);
template <typename Decoder>
absl::Status ScanEachAnchorCuda(Context& context, const Candidates& candidates,
                                const HeadScanner<Decoder>& scanner);

template <typename Decoder>
absl::Status ScanSoftmaxCuda(Context& context, const Candidates& candidates,
                             const HeadScanner<Decoder>& scanner);

// Single-label scans. The GPU scan may skip valid candidates that `max_candidates` would cut, but
// keeps at least one of them, so that the cut is still reported.
absl::Status ScanSqueezeDetCpu(Context& context, const Candidates& candidates,
                               const HeadScanner<SqueezeDetDecoder>& scanner);
absl::Status ScanSqueezeDetCuda(Context& context, const Candidates& candidates,
                                const HeadScanner<SqueezeDetDecoder>& scanner,
                                int32_t max_candidates);

}  // namespace tensord::kernels
