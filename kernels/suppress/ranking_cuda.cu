// Puts the candidates of all images in order with one sort.
#include "tensord/kernels/for_each.cuh"
#include "tensord/kernels/suppress/paths_cuda.h"

namespace tensord::kernels {
namespace {

// A sort key is the image, the inverted score, and the index in as few bits as it needs.
struct Pack {
  Candidates candidates;
  int32_t width;
  int index_bits;
  uint64_t* packed;

  __device__ void operator()(int64_t i) const {
    const uint32_t image = static_cast<uint32_t>(i) / width;
    const uint32_t place = static_cast<uint32_t>(i) % width;
    const bool present =
        place < Min<uint32_t>(candidates.tallies[image].candidates, candidates.capacity);
    const Key key = present ? candidates.KeysOf(image)[place] : 0;
    packed[i] = (uint64_t{image} << 32 | ~key >> 32) << index_bits | (present ? KeyIndex(key) : 0);
  }
};

struct Unpack {
  Candidates candidates;
  Rule rule;
  Ranking ranking;
  int32_t packed_width;
  int index_bits;
  const uint64_t* sorted;

  __device__ void operator()(int64_t rank) const {
    const int image = static_cast<uint32_t>(rank) / ranking.width;
    const int32_t place = static_cast<uint32_t>(rank) % ranking.width;
    const uint64_t packed = sorted[int64_t{image} * packed_width + place];
    const uint32_t score = ~static_cast<uint32_t>(packed >> index_bits);
    if (score == 0 || place >= rule.max_candidates) {
      ranking.keys[rank] = 0;
      ranking.boxes[rank] = {};
      ranking.groups[rank] = 0;
      return;
    }
    const Key key = Key{score} << 32 | ~static_cast<uint32_t>(packed & ((1ULL << index_bits) - 1));
    const int32_t slot = candidates.SlotOf(image, key);
    ranking.keys[rank] = key;
    ranking.boxes[rank] = candidates.boxes[slot];
    ranking.groups[rank] = rule.Group(candidates.ClassOf(image, key));
    if (candidates.rotated) ranking.rotated[rank] = candidates.rotated_boxes[slot];
  }
};

int32_t Width(int32_t count) { return RoundUp(Max(count, 1), Ranking::kAlignment); }

}  // namespace

absl::Status RankCandidates(Context& context, const Candidates& candidates, const Rule& rule,
                            Ranking& ranking, Scratch& storage) {
  ranking.width = Width(Min(candidates.capacity, rule.max_candidates));
  ranking.total = candidates.images * ranking.width;
  storage.Add(ranking.keys, ranking.total)
      .Add(ranking.boxes, ranking.total)
      .Add(ranking.groups, ranking.total);
  if (candidates.rotated) storage.Add(ranking.rotated, ranking.total);
  TD_RETURN_IF_ERROR(storage.Allocate(context));

  const int32_t width = Width(candidates.capacity);
  const int32_t count = candidates.images * width;
  uint64_t* packed = nullptr;
  uint64_t* sorted = nullptr;
  Scratch scratch;
  TD_RETURN_IF_ERROR(scratch.Add(packed, count).Add(sorted, count).Allocate(context));
  const int index_bits = BitsFor(int64_t{candidates.anchors} * candidates.labels);
  TD_RETURN_IF_ERROR(ForEachCuda(context, count, Pack{candidates, width, index_bits, packed}));
  TD_RETURN_IF_ERROR(
      SortKeys(context, packed, sorted, count, 0, index_bits + 32 + BitsFor(candidates.images)));
  return ForEachCuda(context, ranking.total,
                     Unpack{candidates, rule, ranking, width, index_bits, sorted});
}

}  // namespace tensord::kernels
