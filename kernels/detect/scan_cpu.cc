#include <bitset>
#include <span>

#include "tensord/kernels/detect/head_scanner.h"
#include "tensord/kernels/detect/score_filter_cpu.h"
#include "tensord/kernels/suppress/scan.h"

namespace tensord::kernels {
namespace {

// Long enough to stream each class's row, and short enough for the stack.
constexpr int32_t kPiece = 8448;

}  // namespace

template <typename Decoder>
absl::Status ScanPlanesCpu(Context& context, const Candidates& candidates,
                           const HeadScanner<Decoder>& scanner) {
  const Decoder& decoder = scanner.decoder;
  const ScoreFilter filter(decoder.predictions, scanner.min_score.common);
  // Short parts of rows are read at half the speed, so the pieces stay long for any number of
  // classes.
  constexpr int32_t kClassesPerPhase = kScoresPerCpuPhase / kPiece;
  const auto scan = [&](int image, int32_t begin, int32_t end, CpuSink& sink) -> absl::Status {
    std::array<int32_t, kPiece> hits;
    std::array<int32_t, kPiece> met;  // The anchors that have a best score so far.
    std::array<float, kPiece> best;
    std::array<int32_t, kPiece> best_label;
    std::bitset<kPiece> has_best;
    int32_t met_count = 0;
    for (int32_t label = 0; label < decoder.classes; ++label) {
      if ((label + 1) % kClassesPerPhase == 0) TD_RETURN_IF_ERROR(context.CheckInterrupt());
      const int64_t first = decoder.Place(image, 4 + label, begin);
      const int32_t found = filter.Find(first, end - begin, hits.data());
      for (const int32_t hit : std::span(hits.data(), found)) {
        const float score = decoder.predictions[first + hit];
        if (candidates.multi_label) {
          scanner.Offer(candidates, image, begin + hit, label, score, sink);
        } else if (!has_best[hit] || Outscores(score, best[hit])) {
          if (!has_best[hit]) met[met_count++] = hit;
          has_best[hit] = true;
          best[hit] = score;
          best_label[hit] = label;
        }
      }
    }
    for (const int32_t hit : std::span(met.data(), met_count)) {
      scanner.Offer(candidates, image, begin + hit, best_label[hit], best[hit], sink);
    }
    return absl::OkStatus();
  };
  return ScanLongPieces(context, candidates, kPiece, scan);
}

template absl::Status ScanPlanesCpu(Context&, const Candidates&, const HeadScanner<YoloDecoder>&);
template absl::Status ScanPlanesCpu(Context&, const Candidates&,
                                    const HeadScanner<YoloObbDecoder>&);

absl::Status ScanRowsCpu(Context& context, const Candidates& candidates,
                         const HeadScanner<SsdDecoder>& scanner) {
  const SsdDecoder& decoder = scanner.decoder;
  const ScoreFilter filter(decoder.predictions, scanner.min_score.common);
  const int32_t foreground = decoder.classes - SsdDecoder::kFirstClass;
  return ScanPieces(
      context, candidates, kPiece, [&](int image, int32_t begin, int32_t end, CpuSink& sink) {
        std::array<int32_t, kPiece> hits;
        for (int32_t anchor = begin; anchor < end; ++anchor) {
          const int64_t first = decoder.Open(image, anchor).first + SsdDecoder::kFirstClass;
          if (foreground > kPiece || filter.Find(first, foreground, hits.data()) > 0) {
            scanner(candidates, image, anchor, sink);
          }
        }
      });
}

absl::Status ScanObjectnessCpu(Context& context, const Candidates& candidates,
                               const HeadScanner<Yolov5Decoder>& scanner) {
  constexpr int32_t kShortPiece = 2048;
  const auto scan = [&](int image, int32_t begin, int32_t end, CpuSink& sink) {
    const Yolov5Decoder decoder = scanner.decoder;
    const float min_score = scanner.min_score.common;
    std::array<int32_t, kShortPiece> hits;
    int32_t found = 0;
    // Each objectness is a cache miss. This loop is short, so that many of them overlap.
    for (int32_t anchor = begin; anchor < end; ++anchor) {
      hits[found] = anchor;
      found += Yolov5Decoder::Excludes(decoder.Open(image, anchor), min_score) ? 0 : 1;
    }
    for (const int32_t anchor : std::span(hits.data(), found)) {
      scanner(candidates, image, anchor, sink);
    }
  };
  return ScanPieces(context, candidates, kShortPiece, scan);
}

}  // namespace tensord::kernels
