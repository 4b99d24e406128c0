// Soft-NMS. Each kept box changes the order of the rest, so one block per image keeps them one at
// a time, and a single pass both weakens the rest and finds the next.
#include "tensord/kernels/cuda_status.h"
#include "tensord/kernels/launch.cuh"
#include "tensord/kernels/suppress/paths_cuda.h"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {
namespace {

// How far an image has come. All zeros at the start.
struct Progress {
  int32_t survivors;
  bool class_capped;
  bool done;
};

struct SoftWork {
  Candidates candidates;
  Rule rule;
  SelectionWriter writer;
  Ranking ranking;
  Progress* progress;
  int32_t* kept_classes;  // [images, width]
};

struct Best {
  Key key = 0;
  int32_t rank = 0;
};

// Weakens this thread's share of the image by the box at rank `kept`, if any, and finds its best.
__device__ Best Weaken(const SoftWork& work, int image, int32_t kept) {
  const Ranking& ranking = work.ranking;
  const Rule& rule = work.rule;
  const Box kept_box = kept >= 0 ? ranking.boxes[kept] : Box{};
  const int32_t kept_group = kept >= 0 ? ranking.groups[kept] : 0;
  Best best;
  for (int32_t rank = image * ranking.width + threadIdx.x; rank < (image + 1) * ranking.width;
       rank += kFullBlock) {
    Key key = ranking.keys[rank];
    const Box box = ranking.boxes[rank];
    const int32_t group = ranking.groups[rank];
    if (rank == kept) {
      ranking.keys[rank] = key = 0;
    } else if (key != 0 && kept >= 0 && group == kept_group &&
               Intersection(kept_box, box, rule.pixel) > 0) {
      const float overlap = ranking.rotated != nullptr
                                ? rule.Overlap(ranking.rotated[kept], ranking.rotated[rank])
                                : rule.Overlap(kept_box, box);
      ranking.keys[rank] = key = rule.Decay(key, work.candidates.ClassOf(image, key), overlap);
    }
    if (key > best.key) best = {key, rank};
  }
  return best;
}

__global__ void __launch_bounds__(kFullBlock)
    SoftKernel(const __grid_constant__ SoftWork work, PhaseReport* report) {
  __shared__ uint64_t wide_partials[kWarp];
  __shared__ uint32_t partials[kWarp];
  __shared__ int32_t winner;
  const int64_t started = clock64();
  const int image = blockIdx.x;
  Progress progress = work.progress[image];
  if (progress.done) return;
  int32_t* const kept_classes = work.kept_classes + image * work.ranking.width;

  Best own = Weaken(work, image, -1);
  bool expired = false;
  while (!expired) {
    const Key key = BlockMax(own.key, wide_partials);
    progress.done = key == 0 || progress.survivors > work.writer.rows;
    if (progress.done) break;
    const int32_t class_id = work.candidates.ClassOf(image, key);
    uint32_t of_class = 0;
    if (work.rule.max_per_class != kNoCap) {
      uint32_t counted = 0;
      for (int32_t i = threadIdx.x; i < progress.survivors; i += kFullBlock) {
        counted += kept_classes[i] == class_id;
      }
      BlockInclusiveSum(counted, partials, of_class);
    }
    const bool fits = of_class < static_cast<uint32_t>(work.rule.max_per_class);
    if (own.key == key) {
      winner = own.rank;
      if (fits) kept_classes[progress.survivors] = class_id;
      if (fits && progress.survivors < work.writer.rows) {
        work.writer.Row(work.candidates, image, progress.survivors, key,
                        work.ranking.boxes[own.rank]);
      }
    }
    progress.survivors += fits;
    progress.class_capped |= !fits;
    expired = __syncthreads_or(clock64() - started > kPhaseCycles);
    own = Weaken(work, image, winner);
  }

  if (progress.done) {
    for (int32_t row = progress.survivors + threadIdx.x; row < work.writer.rows;
         row += kFullBlock) {
      work.writer.Padding(image, row);
    }
  }
  if (threadIdx.x != 0) return;
  work.progress[image] = progress;
  if (progress.done) {
    work.writer.Summary(work.rule, image, work.candidates.tallies[image], progress.survivors,
                        progress.class_capped);
  } else {
    report->unfinished = 1;
  }
}

}  // namespace

absl::Status SuppressSoftly(Context& context, const SuppressProblem& problem,
                            const Candidates& candidates, const Ranking& ranking) {
  SoftWork work = {candidates, problem.rule, problem.writer, ranking};
  Scratch scratch;
  TD_RETURN_IF_ERROR(scratch.Add(work.progress, candidates.images)
                         .Add(work.kept_classes, ranking.total)
                         .Allocate(context));
  TD_RETURN_IF_ERROR(CudaStatus(
      cudaMemsetAsync(work.progress, 0, candidates.images * sizeof(Progress), context.stream())));
  PhaseReport& report = context.report();
  do {
    report.unfinished = 0;
    TD_RETURN_IF_ERROR(Launch(context, SoftKernel, {candidates.images, kFullBlock}, work, &report));
    TD_RETURN_IF_ERROR(context.FinishPhase());
  } while (report.unfinished != 0);
  return absl::OkStatus();
}

}  // namespace tensord::kernels
