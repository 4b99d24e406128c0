// Runs a scanner over every item of every image, on either back end.
//
// A scanner is a portable function object, called as scanner(candidates, image, item, sink). It
// stores a candidate's box in the tables and calls sink.Add(key), or calls sink.Invalid().
#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "tensord/kernels/for_each.h"
#include "tensord/kernels/suppress/candidates.h"

namespace tensord::kernels {

// Collects one thread's candidates for one image, and appends them in bulk.
class CpuSink {
 public:
  CpuSink(const Candidates& candidates, int image) : candidates_(candidates), image_(image) {}
  CpuSink(const CpuSink&) = delete;
  CpuSink& operator=(const CpuSink&) = delete;
  ~CpuSink() { Flush(); }

  void Add(Key key) {
    pending_[count_++] = key;
    if (count_ == pending_.size()) Flush();
  }
  void Invalid() { ++invalid_; }

 private:
  void Flush() {
    Tally& tally = candidates_.tallies[image_];
    std::atomic_ref(tally.invalid).fetch_add(std::exchange(invalid_, 0));
    const uint32_t first = std::atomic_ref(tally.candidates).fetch_add(count_);
    if (first + count_ <= static_cast<uint32_t>(candidates_.capacity)) {
      std::copy_n(pending_.begin(), count_, candidates_.KeysOf(image_) + first);
    }
    count_ = 0;
  }

  const Candidates& candidates_;
  const int image_;
  std::array<Key, 256> pending_;
  uint32_t count_ = 0;
  uint32_t invalid_ = 0;
};

// A scan looks for an interrupt after this many scores.
inline constexpr int64_t kScoresPerCpuPhase = 4 * kCostOfCpuPhase;

// Calls `run(image, begin, end, sink)` for pieces of at most `piece` anchors, on several threads,
// until one returns an error. `run` must look for interrupts within a piece that has many scores.
template <typename Run>
absl::Status ScanLongPieces(Context& context, const Candidates& candidates, int32_t piece,
                            const Run& run) {
  const int64_t pieces = CeilDiv(candidates.anchors, piece);
  const int64_t scores = int64_t{Min(piece, candidates.anchors)} * candidates.labels;
  const auto run_some = [&](int64_t first, int64_t end) -> absl::Status {
    for (int64_t i = first; i < end; ++i) {
      const auto image = static_cast<int>(i / pieces);
      const auto begin = static_cast<int32_t>(i % pieces * piece);
      CpuSink sink(candidates, image);
      TD_RETURN_IF_ERROR(run(image, begin, Min(begin + piece, candidates.anchors), sink));
    }
    return absl::OkStatus();
  };
  return ParallelPieces(context, candidates.images * pieces, scores, run_some);
}

// The same for a `run` that returns nothing. The pieces are shortened if there are many classes.
template <typename Run>
absl::Status ScanPieces(Context& context, const Candidates& candidates, int32_t piece,
                        const Run& run) {
  piece = static_cast<int32_t>(Min<int64_t>(piece, CeilDiv(kScoresPerCpuPhase, candidates.labels)));
  return ScanLongPieces(context, candidates, piece,
                        [&](int image, int32_t begin, int32_t end, CpuSink& sink) {
                          run(image, begin, end, sink);
                          return absl::OkStatus();
                        });
}

template <typename Scanner>
absl::Status RunScannerCpu(Context& context, const Candidates& candidates, const Scanner& scanner) {
  return ScanPieces(context, candidates, 2048,
                    [&](int image, int32_t begin, int32_t end, CpuSink& sink) {
                      for (int32_t item = begin; item < end; ++item)
                        scanner(candidates, image, item, sink);
                    });
}

// Defined in scan.cuh. A family's .cu file instantiates it for its own scanners.
template <typename Scanner>
absl::Status RunScannerCuda(Context& context, const Candidates& candidates, const Scanner& scanner);

template <typename Scanner>
absl::Status RunScanner(Context& context, const Candidates& candidates, const Scanner& scanner) {
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) return RunScannerCuda(context, candidates, scanner);
  }
  return RunScannerCpu(context, candidates, scanner);
}

}  // namespace tensord::kernels
