#include <algorithm>

#include "tensord/kernels/cuda_status.h"
#include "tensord/kernels/suppress/paths_cuda.h"

namespace tensord::kernels {
namespace {

bool SuitsBlocks(const SuppressProblem& problem) {
  const Rule& rule = problem.rule;
  if (rule.soft() || rule.method == Suppression::kMerge || rule.max_per_class != kNoCap) {
    return false;
  }
  if (!problem.mostly_candidates) return true;
  // Up to this many boxes, one block beats the launches that it takes to use the whole GPU.
  constexpr int32_t kFew = 512;
  const CandidateLayout& layout = problem.layout;
  return rule.max_detections <=
         (FitsMatrix(rule, layout.images, layout.most_per_image()) ? kFew : kBlockSuppressors);
}

// The memory of one scan, with tallies that start at zero.
class ScanMemory {
 public:
  // Set `borrow_tallies` only if the work that follows clears the tallies. They can then use the
  // context's zeroed memory.
  absl::Status Allocate(Context& context, const CandidateLayout& layout, int32_t capacity,
                        bool borrow_tallies) {
    AddCandidates(layout, capacity, candidates_, scratch_);
    const size_t tally_bytes = layout.images * sizeof(Tally);
    if (borrow_tallies && tally_bytes <= Context::kZeroedBytes) {
      candidates_.tallies = static_cast<Tally*>(context.zeroed());
      return scratch_.Allocate(context);
    }
    TD_RETURN_IF_ERROR(scratch_.Add(candidates_.tallies, layout.images).Allocate(context));
    return CudaStatus(cudaMemsetAsync(candidates_.tallies, 0, tally_bytes, context.stream()));
  }

  const Candidates& candidates() const { return candidates_; }

 private:
  Candidates candidates_;
  Scratch scratch_;
};

// Scans, then runs one block per image. Returns whether that finished the work. If not, `capacity`
// becomes the largest candidate count of any image.
absl::StatusOr<bool> TryBlocks(Context& context, const SuppressProblem& problem, Scan scan,
                               bool only_count, int32_t& capacity) {
  PhaseReport& report = context.report();
  report.unfinished = 0;
  const std::span counts(report.candidates, problem.layout.images);
  std::ranges::fill(counts, Context::kUnmarked);
  ScanMemory memory;
  TD_RETURN_IF_ERROR(memory.Allocate(context, problem.layout, capacity, true));
  TD_RETURN_IF_ERROR(scan(memory.candidates()));
  TD_RETURN_IF_ERROR(LaunchBlockSuppression(context, problem, memory.candidates(), only_count));
  TD_RETURN_IF_ERROR(context.FinishMarkedPhase(counts));
  if (report.unfinished == 0) return true;
  capacity = static_cast<int32_t>(std::ranges::max(counts));
  return false;
}

}  // namespace

absl::StatusOr<int32_t> MostCandidatesCuda(Context& context, const SuppressProblem& problem,
                                           Scan scan) {
  int32_t most = FirstCapacity(problem);
  TD_RETURN_IF_ERROR(TryBlocks(context, problem, scan, true, most).status());
  return most;
}

absl::Status SuppressCuda(Context& context, const SuppressProblem& problem, Scan scan) {
  const bool suits_blocks = SuitsBlocks(problem);
  int32_t capacity = FirstCapacity(problem);
  if (suits_blocks || !problem.mostly_candidates) {
    int32_t tried = 0;
    do {
      tried = capacity;
      TD_ASSIGN_OR_RETURN(const bool done,
                          TryBlocks(context, problem, scan, !suits_blocks, capacity));
      if (done) return absl::OkStatus();
    } while (suits_blocks && capacity > tried && problem.rule.max_detections <= kBlockSuppressors);
  }

  const bool fits_matrix = FitsMatrix(problem.rule, problem.layout.images, capacity);
  ScanMemory memory;
  TD_RETURN_IF_ERROR(memory.Allocate(context, problem.layout, capacity, fits_matrix));
  const Candidates& candidates = memory.candidates();
  TD_RETURN_IF_ERROR(scan(candidates));
  Ranking ranking;
  Scratch storage;
  TD_RETURN_IF_ERROR(RankCandidates(context, candidates, problem.rule, ranking, storage));
  if (problem.rule.soft()) {
    TD_ASSIGN_OR_RETURN(const bool done, TrySoftRounds(context, problem, candidates, ranking));
    return done ? absl::OkStatus() : SuppressSoftly(context, problem, candidates, ranking);
  }
  return fits_matrix ? SuppressWithMatrix(context, problem, candidates, ranking)
                     : SuppressWithTree(context, problem, candidates, ranking);
}

}  // namespace tensord::kernels
