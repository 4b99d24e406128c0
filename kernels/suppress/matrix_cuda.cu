// Exact suppression of some thousands of boxes, on the whole GPU, in two launches. The first finds
// every box's rivals: the better boxes that overlap it. In the second, each block takes a chunk of
// ranks, polls the verdicts on their rivals in earlier chunks, and publishes its own.
#include "tensord/kernels/launch.cuh"
#include "tensord/kernels/suppress/near_boxes.cuh"
#include "tensord/kernels/suppress/paths_cuda.h"
#include "tensord/kernels/suppress/settle.cuh"

namespace tensord::kernels {
namespace {

static_assert(Chunk::kSize == Ranking::kAlignment);

using ChunkSet = uint64_t;
constexpr int kMaxChunks = 64;

// A box's rivals in one chunk.
struct alignas(16) Rivals {
  uint32_t words[Chunk::kWords];
};

// A tile is a chunk of one image against itself or an earlier chunk.
struct MatrixWork {
  Ranking ranking;
  Rule rule;
  int chunks;            // In each image.
  uint32_t* has_rivals;  // [tiles, Chunk::kWords], a bit a box.
  Rivals* rivals;        // [tiles, Chunk::kSize], set only where there are some.
  uint64_t* verdicts;    // Verdicts, for each 32 ranks.
  Tally* tallies;
  uint32_t* kept;

  __device__ int FirstTile(int image, int chunk) const {
    return image * Triangle(chunks) + Triangle(chunk);
  }
};

// One block per tile. Its rows of threads share the words of the earlier chunk.
template <bool kRotated>
__global__ void __launch_bounds__(kFullBlock) FindRivals(const __grid_constant__ MatrixWork work) {
  __shared__ NearBoxes<Chunk::kSize, kRotated> near;
  __shared__ uint32_t found[Chunk::kWords][Chunk::kSize];
  TakeTurn();
  const Ranking& ranking = work.ranking;
  const int image = blockIdx.y;
  const int chunk = (__fsqrt_rn(8 * blockIdx.x + 1) - 1) / 2;
  const int earlier = blockIdx.x - Triangle(chunk);
  const int32_t rank = image * ranking.width + chunk * Chunk::kSize + threadIdx.x;
  const int32_t first_other = image * ranking.width + earlier * Chunk::kSize;
  if (earlier == chunk && Lane() == 0 && threadIdx.y == 0) work.verdicts[rank / kWarp] = 0;

  const bool present = ranking.keys[rank] != 0;
  const int32_t other = first_other + threadIdx.x;
  const Box boxes[] = {ranking.boxes[rank], ranking.boxes[other]};
  const int32_t groups[] = {ranking.groups[rank], ranking.groups[other]};
  const Grid grid(work.rule, kRotated, ranking.boxes[first_other + Lane() * Chunk::kWords]);
  const Probe<kRotated> own = {ShapeOf<kRotated>(boxes[0], rank), groups[0],
                               grid.CellsOf(boxes[0])};
  if (threadIdx.y == 0) {
    near.Set({ShapeOf<kRotated>(boxes[1], other), groups[1], grid.CellsOf(boxes[1])});
  }
  __syncthreads();

  const PairTest test = {work.rule, ranking.boxes, ranking.rotated};
#pragma unroll 1
  for (int word = threadIdx.y; word < Chunk::kWords; word += blockDim.y) {
    const uint32_t better = present ? LowBits(rank - first_other - word * kWarp) : 0;
    found[word][threadIdx.x] = near.Rivals(test, own, word, better);
  }
  if (blockDim.y > 1) __syncthreads();
  if (threadIdx.y > 0) return;
  Rivals rivals;
  uint32_t any = 0;
#pragma unroll
  for (int word = 0; word < Chunk::kWords; ++word) {
    any |= rivals.words[word] = found[word][threadIdx.x];
  }
  const int tile = work.FirstTile(image, chunk) + earlier;
  if (any != 0) work.rivals[tile * Chunk::kSize + threadIdx.x] = rivals;
  const uint32_t lanes = __ballot_sync(kAllLanes, any != 0);
  if (Lane() == 0) work.has_rivals[tile * Chunk::kWords + WarpIndex()] = lanes;
}

// For whole warps: the chunks in which this thread's box has rivals.
__device__ ChunkSet ChunksWithRivals(const MatrixWork& work, int first_tile, int chunk) {
  ChunkSet chunks = 0;
#pragma unroll
  for (int first = 0; first < kMaxChunks; first += kWarp) {
    const int other = first + Lane();
    const uint32_t lanes =
        other <= chunk ? work.has_rivals[(first_tile + other) * Chunk::kWords + WarpIndex()] : 0;
    chunks |= ChunkSet{WarpTranspose(lanes)} << first;
  }
  return chunks;
}

// Removes chunks from `pending`, earliest first, while all the box's rivals in them are dropped.
// Returns whether it found a kept rival.
__device__ bool Poll(const Rivals* own_rivals, const uint64_t* image_verdicts, ChunkSet& pending) {
  for (; pending != 0; pending &= pending - 1) {
    const int chunk = __ffsll(pending) - 1;
    const Rivals rivals = own_rivals[chunk * Chunk::kSize];
    const volatile uint64_t* published = image_verdicts + chunk * Chunk::kWords;
    uint64_t words[Chunk::kWords];
#pragma unroll
    for (int i = 0; i < Chunk::kWords; ++i) words[i] = rivals.words[i] != 0 ? published[i] : 0;
    uint32_t kept = 0;
    uint32_t standing = 0;
#pragma unroll
    for (int i = 0; i < Chunk::kWords; ++i) {
      const auto verdicts = std::bit_cast<Verdicts>(words[i]);
      kept |= rivals.words[i] & verdicts.kept;
      standing |= rivals.words[i] & ~verdicts.dropped;
    }
    if (standing != 0) return kept != 0;
  }
  return false;
}

// A block waits only on blocks that took an earlier chunk, which are running or done.
__global__ void __launch_bounds__(Chunk::kSize) Decide(const __grid_constant__ MatrixWork work) {
  __shared__ Chunk shared;
  __shared__ int taken;
  const int image = blockIdx.y;
  if (threadIdx.x == 0) taken = atomicAdd(&work.tallies[image].chunks_taken, 1);
  __syncthreads();
  const int chunk = taken;
  TakeTurn();
  const int32_t rank = image * work.ranking.width + chunk * Chunk::kSize + threadIdx.x;
  const int warp = WarpIndex();
  const int first_tile = work.FirstTile(image, chunk);
  const Rivals* own_rivals = work.rivals + first_tile * Chunk::kSize + threadIdx.x;
  const uint64_t* image_verdicts = work.verdicts + image * work.chunks * Chunk::kWords;

  const bool absent = work.ranking.keys[rank] == 0;
  ChunkSet pending = ChunksWithRivals(work, first_tile, chunk);
  bool beaten = absent || (work.rule.method == Suppression::kFast && pending != 0);
  const Rivals within = (pending >> chunk & 1) != 0 ? own_rivals[chunk * Chunk::kSize] : Rivals{};
  pending &= ~(ChunkSet{1} << chunk);
#pragma unroll
  for (int word = 0; word < Chunk::kWords; ++word) {
    if (word <= warp) shared.rivals(warp, word) = within.words[word];
  }

  Verdicts verdicts = {};
  do {
    if (!beaten) beaten = Poll(own_rivals, image_verdicts, pending);
    const Verdicts all = shared.Settle(warp, verdicts, beaten, pending != 0);
    verdicts = {__shfl_sync(kAllLanes, all.kept, warp), __shfl_sync(kAllLanes, all.dropped, warp)};
    beaten = (verdicts.dropped >> Lane() & 1) != 0;
    volatile uint64_t& published = work.verdicts[rank / kWarp];
    if (Lane() == 0) published = std::bit_cast<uint64_t>(verdicts);
  } while (__syncthreads_or(verdicts.decided() != kAllLanes));
  if (Lane() == 0) work.kept[rank / kWarp] = verdicts.kept;
}

}  // namespace

bool FitsMatrix(const Rule& rule, int32_t images, int32_t candidates) {
  const int64_t chunks = Ranking::WidthFor(Min(candidates, rule.max_candidates)) / Chunk::kSize;
  return !rule.soft() && rule.method != Suppression::kMerge && chunks <= kMaxChunks &&
         int64_t{images} * Triangle(chunks) <= Triangle(kMaxChunks);
}

absl::Status SuppressWithMatrix(Context& context, const SuppressProblem& problem,
                                const Candidates& candidates, const Ranking& ranking) {
  MatrixWork work = {ranking, problem.rule, ranking.width / Chunk::kSize};
  work.tallies = candidates.tallies;
  const int tiles = candidates.images * Triangle(work.chunks);
  Scratch scratch;
  TD_RETURN_IF_ERROR(scratch.Add(work.has_rivals, tiles * Chunk::kWords)
                         .Add(work.rivals, tiles * Chunk::kSize)
                         .Add(work.verdicts, ranking.total / kWarp)
                         .Add(work.kept, ranking.total / kWarp)
                         .Allocate(context));
  const dim3 blocks(Triangle(work.chunks), candidates.images);
  // While a large GPU has a multiprocessor for each tile, more threads finish it sooner.
  const dim3 threads(Chunk::kSize, tiles <= 128 ? kFullBlock / Chunk::kSize : 1);
  TD_RETURN_IF_ERROR(candidates.rotated
                         ? LaunchEarly<FindRivals<true>>(context, blocks, threads, work)
                         : LaunchEarly<FindRivals<false>>(context, blocks, threads, work));
  TD_RETURN_IF_ERROR(
      LaunchEarly<Decide>(context, dim3(work.chunks, candidates.images), Chunk::kSize, work));
  return WriteKept(context, problem, candidates, ranking, work.kept, nullptr, ranking.boxes);
}

}  // namespace tensord::kernels
