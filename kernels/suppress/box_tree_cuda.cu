// Builds a BoxTree: sorts the boxes spatially, then summarises each group of 32, level by level.
#include "tensord/kernels/for_each.cuh"
#include "tensord/kernels/suppress/box_tree.cuh"

namespace tensord::kernels {
namespace {

static_assert(kAxisSamples == kFullBlock);

// Block 0 sorts a sample of x positions, and block 1 of y.
__global__ void __launch_bounds__(kFullBlock)
    SampleAxes(const __grid_constant__ Ranking ranking, float* samples) {
  __shared__ uint32_t shared[2][kFullBlock];
  TakeTurn();
  const int64_t rank = SampledBox(threadIdx.x, ranking.total);
  const Box box = ranking.boxes[rank];
  const float middle = blockIdx.x == 0 ? Middle(box.x1, box.x2) : Middle(box.y1, box.y2);
  const bool present = ranking.keys[rank] != 0;
  const int found = __syncthreads_count(present);
  const uint32_t sorted = BlockSort(ToOrdered(present ? middle : kInfinity), kFullBlock, shared);
  __syncthreads();
  shared[0][threadIdx.x] = sorted;
  __syncthreads();
  // Ranks without a box sorted last, so stretch the real samples over the whole array.
  samples[blockIdx.x * kAxisSamples + threadIdx.x] =
      FromOrdered(shared[0][SampledBox(threadIdx.x, found)]);
}

struct MakeSpatialKey {
  BoxTree tree;
  const float* samples;
  int rank_bits;
  uint64_t* keys;

  __device__ void operator()(int64_t rank) const {
    uint64_t order = (uint64_t{1} << (tree.tag_bits + kPlaceBits)) - 1;
    if (tree.ranking.keys[rank] != 0) {
      order = uint64_t{tree.Tag(rank, tree.ranking.groups[rank])} << kPlaceBits |
              Place(tree.ranking.boxes[rank], samples, samples + kAxisSamples, tree.ranking.width);
    }
    keys[rank] = order << rank_bits | rank;
  }
};

__device__ NodeBounds EmptyBounds() {
  return {.box = {kInfinity, kInfinity, -kInfinity, -kInfinity},
          .min_area = Coarse::Below(kInfinity),
          .min_rank = kNoRank,
          .min_tag = 0xFFFF};
}

__device__ NodeBounds WarpBounds(const NodeBounds& own) {
  const auto least = [](uint16_t value) { return static_cast<uint16_t>(WarpMin<uint32_t>(value)); };
  const auto most = [](uint16_t value) { return static_cast<uint16_t>(WarpMax<uint32_t>(value)); };
  return {{WarpMin(own.box.x1), WarpMin(own.box.y1), WarpMax(own.box.x2), WarpMax(own.box.y2)},
          {least(own.min_area.bits)},
          {most(own.max_area.bits)},
          {most(own.max_width.bits)},
          {most(own.max_height.bits)},
          WarpMin(own.min_rank),
          least(own.min_tag),
          most(own.max_tag)};
}

// A block builds 32 leaves and their parent.
__global__ void __launch_bounds__(kFullBlock)
    BuildLeaves(const __grid_constant__ BoxTree tree, const __grid_constant__ Rule rule,
                const uint64_t* sorted, int rank_bits) {
  __shared__ NodeBounds leaves[kWarp];
  TakeTurn();
  const int32_t position = blockIdx.x * kFullBlock + threadIdx.x;
  NodeBounds own = EmptyBounds();
  LeafEntry entry = {kNoRank, 0};
  if (position < tree.ranking.total) {
    const auto rank = static_cast<int32_t>(sorted[position] & ((1ULL << rank_bits) - 1));
    tree.positions[rank] = position;
    if (tree.ranking.keys[rank] != 0) {
      entry = {rank, tree.ranking.groups[rank]};
      const Box box = tree.ranking.boxes[rank];
      const float area = tree.AreaOf(rank, box, rule);
      const auto tag = static_cast<uint16_t>(tree.Tag(rank, entry.group));
      own = {box,
             Coarse::Below(area),
             Coarse::Above(area),
             Coarse::Above(box.x2 - box.x1 + rule.pixel),
             Coarse::Above(box.y2 - box.y1 + rule.pixel),
             rank,
             tag,
             tag};
    }
  }
  tree.boxes[position] = own.box;
  tree.entries[position] = entry;
  const NodeBounds leaf = WarpBounds(own);
  const uint32_t absent = __ballot_sync(kAllLanes, entry.rank == kNoRank);
  if (Lane() == 0) {
    tree.bounds[0][position / kWarp] = leaves[WarpIndex()] = leaf;
    tree.states[0][position / kWarp] = NodeState{absent} << 32;
  }
  __syncthreads();
  if (WarpIndex() != 0) return;
  const NodeBounds parent = WarpBounds(leaves[Lane()]);
  if (Lane() != 0) return;
  if (tree.levels > 2) tree.bounds[1][blockIdx.x] = parent;
  tree.states[1][blockIdx.x] = 0;
}

// One block builds levels 2 and up, which have about one node for every 32,768 boxes.
__global__ void __launch_bounds__(kFullBlock) BuildTop(const __grid_constant__ BoxTree tree) {
  TakeTurn();
  for (int level = 2; level < tree.levels; ++level) {
    for (int32_t node = WarpIndex(); node < tree.nodes[level]; node += kWarp) {
      NodeBounds& child = tree.bounds[level - 1][node * kWarp + Lane()];
      if (node * kWarp + Lane() >= tree.nodes[level - 1]) child = EmptyBounds();
      const NodeBounds bounds = WarpBounds(child);
      if (Lane() != 0) continue;
      if (level + 1 < tree.levels) tree.bounds[level][node] = bounds;
      tree.states[level][node] = 0;
    }
    __syncthreads();
  }
}

}  // namespace

absl::Status BuildBoxTree(Context& context, const Candidates& candidates, const Rule& rule,
                          const Ranking& ranking, BoxTree& tree, Scratch& storage) {
  const int32_t total = ranking.total;
  const int rank_bits = BitsFor(total);
  constexpr int kAssumedClasses = 4099;  // For ids from a table.
  tree.ranking = ranking;
  tree.tags_per_image =
      rule.class_agnostic ? 1 : (candidates.class_table ? kAssumedClasses : candidates.labels);
  const int tag_bits = Min(BitsFor(int64_t{candidates.images} * tree.tags_per_image),
                           Min(16, 64 - kPlaceBits - rank_bits));
  tree.tag_bits = tag_bits;
  // Labels count from 0, so their low bits tell them apart best.
  tree.tag_factor = candidates.class_table ? kSpreadingFactor : uint64_t{1} << (32 - tag_bits);

  const int64_t padded = RoundUp(total, kFullBlock);
  storage.Add(tree.boxes, padded).Add(tree.entries, padded).Add(tree.positions, total);
  for (int64_t below = padded; below > 1; below = tree.nodes[tree.levels++]) {
    const int64_t nodes = tree.nodes[tree.levels] = CeilDiv(below, kWarp);
    storage.Add(tree.bounds[tree.levels], RoundUp(nodes, kWarp))
        .Add(tree.states[tree.levels], nodes);
  }
  TD_RETURN_IF_ERROR(storage.Allocate(context));

  float* samples = nullptr;
  uint64_t* keys = nullptr;
  uint64_t* sorted = nullptr;
  Scratch scratch;
  TD_RETURN_IF_ERROR(
      scratch.Add(samples, 2 * kAxisSamples).Add(keys, total).Add(sorted, total).Allocate(context));
  TD_RETURN_IF_ERROR(LaunchEarly<SampleAxes>(context, 2, kFullBlock, ranking, samples));
  TD_RETURN_IF_ERROR(ForEachCuda(context, total, MakeSpatialKey{tree, samples, rank_bits, keys}));
  TD_RETURN_IF_ERROR(
      SortKeys(context, keys, sorted, total, rank_bits, rank_bits + kPlaceBits + tag_bits));
  TD_RETURN_IF_ERROR(
      LaunchEarly<BuildLeaves>(context, tree.nodes[1], kFullBlock, tree, rule, sorted, rank_bits));
  return tree.levels > 2 ? LaunchEarly<BuildTop>(context, 1, kFullBlock, tree) : absl::OkStatus();
}

}  // namespace tensord::kernels
