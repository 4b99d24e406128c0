// Puts the candidates of all images in order with one sort, or if they are few by counting.
#include "tensord/kernels/for_each.cuh"
#include "tensord/kernels/suppress/paths_cuda.h"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {
namespace {

__device__ uint32_t Stored(const Candidates& candidates, int image) {
  return Min<uint32_t>(candidates.tallies[image].candidates, candidates.capacity);
}

struct RankWriter {
  Candidates candidates;
  Rule rule;
  Ranking ranking;

  // `key` is 0 where there is no candidate.
  __device__ void Write(int image, int32_t place, Key key) const {
    const int32_t rank = image * ranking.width + place;
    if (key == 0 || place >= rule.max_candidates) {
      ranking.keys[rank] = 0;
      ranking.boxes[rank] = {};
      ranking.groups[rank] = 0;
      return;
    }
    const int32_t slot = candidates.SlotOf(image, key);
    const Box box = candidates.boxes[slot];
    ranking.groups[rank] = rule.Group(candidates.ClassOf(image, key));
    ranking.keys[rank] = key;
    ranking.boxes[rank] = box;
    if (candidates.rotated) ranking.rotated[rank] = candidates.rotated_boxes[slot];
  }
};

// Up to this many comparisons, one launch that makes them all beats a sort.
constexpr double kMaxComparisons = 1 << 27;
constexpr int kKeysPerWarp = 4;
constexpr int kCountingWarps = 4;

// A key's place is the number of better ones.
__global__ void __launch_bounds__(kCountingWarps* kWarp)
    RankByCounting(const __grid_constant__ RankWriter writer) {
  TakeTurn();
  const int image = blockIdx.y;
  const Key* keys = writer.candidates.KeysOf(image);
  const uint32_t count = Stored(writer.candidates, image);
  const uint32_t first = (blockIdx.x * kCountingWarps + WarpIndex()) * kKeysPerWarp;
  Key own[kKeysPerWarp];
  uint32_t better[kKeysPerWarp] = {};
#pragma unroll
  for (int i = 0; i < kKeysPerWarp; ++i) own[i] = first + i < count ? keys[first + i] : 0;
  constexpr int kLoads = 8;
  for (uint32_t start = Lane(); start < count && first < count; start += kLoads * kWarp) {
    Key others[kLoads];
#pragma unroll
    for (int j = 0; j < kLoads; ++j) {
      others[j] = start + j * kWarp < count ? (keys + start)[j * kWarp] : 0;
    }
#pragma unroll
    for (int j = 0; j < kLoads * kKeysPerWarp; ++j) {
      if (others[j / kKeysPerWarp] > own[j % kKeysPerWarp]) ++better[j % kKeysPerWarp];
    }
  }
  Key key = 0;
  int32_t place = first + Lane();
#pragma unroll
  for (int i = 0; i < kKeysPerWarp; ++i) {
    const uint32_t total = WarpSum(better[i]);
    if (Lane() != i || own[i] == 0) continue;
    key = own[i];
    place = total;
  }
  if (Lane() < kKeysPerWarp && place < writer.ranking.width) writer.Write(image, place, key);
}

// A sort key is the image, the inverted score, and the index in as few bits as it needs.
struct Pack {
  Candidates candidates;
  int32_t width;
  int index_bits;
  uint64_t* packed;

  __device__ void operator()(int64_t i) const {
    const uint32_t image = static_cast<uint32_t>(i) / width;
    const uint32_t place = static_cast<uint32_t>(i) % width;
    const bool present = place < Stored(candidates, image);
    const Key key = present ? candidates.KeysOf(image)[place] : 0;
    packed[i] = (uint64_t{image} << 32 | ~key >> 32) << index_bits | (present ? KeyIndex(key) : 0);
  }
};

struct Unpack {
  RankWriter writer;
  int32_t packed_width;
  int index_bits;
  const uint64_t* sorted;

  __device__ void operator()(int64_t rank) const {
    const int image = static_cast<uint32_t>(rank) / writer.ranking.width;
    const int32_t place = static_cast<uint32_t>(rank) % writer.ranking.width;
    const uint64_t packed = sorted[int64_t{image} * packed_width + place];
    const uint32_t score = ~static_cast<uint32_t>(packed >> index_bits);
    const auto index = static_cast<uint32_t>(packed & ((1ULL << index_bits) - 1));
    writer.Write(image, place, score != 0 ? Key{score} << 32 | ~index : 0);
  }
};

}  // namespace

absl::Status RankCandidates(Context& context, const Candidates& candidates, const Rule& rule,
                            Ranking& ranking, Scratch& storage) {
  ranking.width = Ranking::WidthFor(Min(candidates.capacity, rule.max_candidates));
  ranking.total = candidates.images * ranking.width;
  storage.Add(ranking.keys, ranking.total)
      .Add(ranking.boxes, ranking.total)
      .Add(ranking.groups, ranking.total);
  if (candidates.rotated) storage.Add(ranking.rotated, ranking.total);
  TD_RETURN_IF_ERROR(storage.Allocate(context));

  const RankWriter writer = {candidates, rule, ranking};
  const int32_t width = Ranking::WidthFor(candidates.capacity);
  const int32_t count = candidates.images * width;
  if (static_cast<double>(count) * width <= kMaxComparisons) {
    const dim3 blocks(width / (kCountingWarps * kKeysPerWarp), candidates.images);
    return LaunchEarly<RankByCounting>(context, blocks, kCountingWarps * kWarp, writer);
  }
  uint64_t* packed = nullptr;
  uint64_t* sorted = nullptr;
  Scratch scratch;
  TD_RETURN_IF_ERROR(scratch.Add(packed, count).Add(sorted, count).Allocate(context));
  const int index_bits = BitsFor(int64_t{candidates.anchors} * candidates.labels);
  TD_RETURN_IF_ERROR(ForEachCuda(context, count, Pack{candidates, width, index_bits, packed}));
  TD_RETURN_IF_ERROR(
      SortKeys(context, packed, sorted, count, 0, index_bits + 32 + BitsFor(candidates.images)));
  return ForEachCuda(context, ranking.total, Unpack{writer, width, index_bits, sorted});
}

}  // namespace tensord::kernels
