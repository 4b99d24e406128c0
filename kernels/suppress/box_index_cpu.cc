#include "tensord/kernels/suppress/box_index_cpu.h"

#include <algorithm>
#include <cstddef>
#include <numeric>

#include "tensord/kernels/for_each.h"
#include "tensord/kernels/order/long_sort_cpu.h"
#include "tensord/kernels/suppress/spatial_order.h"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensord/kernels/suppress/box_index_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensord::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

uint32_t ReachableChildren(const BoxIndex::Node& node, bool leaf, const BoxIndex::Entry& query,
                           const Rule& rule) {
  const hn::CappedTag<float, 16> floats;
  const hn::RebindToSigned<decltype(floats)> ints;
  const auto pixel = hn::Set(floats, rule.pixel);
  const auto area = hn::Set(floats, query.area);
  const auto group = hn::Set(ints, query.group);
  const auto zero = hn::Zero(floats);
  const float* max_area = leaf ? node.min_area : node.max_area;
  const int32_t* max_group = leaf ? node.min_group : node.max_group;
  uint32_t reachable = 0;
  for (size_t i = 0; i < BoxIndex::kFanout; i += hn::Lanes(floats)) {
    auto skip = hn::RebindMask(floats, hn::Or(hn::Lt(group, hn::Load(ints, node.min_group + i)),
                                              hn::Gt(group, hn::Load(ints, max_group + i))));
    if (rule.min_overlap > 0) {
      const auto width =
          hn::Add(hn::Sub(hn::Min(hn::Load(floats, node.x2 + i), hn::Set(floats, query.box.x2)),
                          hn::Max(hn::Load(floats, node.x1 + i), hn::Set(floats, query.box.x1))),
                  pixel);
      const auto height =
          hn::Add(hn::Sub(hn::Min(hn::Load(floats, node.y2 + i), hn::Set(floats, query.box.y2)),
                          hn::Max(hn::Load(floats, node.y1 + i), hn::Set(floats, query.box.y1))),
                  pixel);
      const auto shared =
          hn::Min(hn::Mul(width, height), hn::Min(area, hn::Load(floats, max_area + i)));
      const auto smallest = hn::Load(floats, node.min_area + i);
      const auto whole = rule.over_smaller
                             ? hn::Min(area, smallest)
                             : hn::Add(area, hn::Sub(hn::Max(smallest, shared), shared));
      // The floor keeps subnormal numbers, which are slow, out of the product.
      const float least = rule.min_overlap < 1e-20F ? 0.0F : rule.min_overlap * kBoundSlack;
      skip = hn::Or(skip, hn::Or(hn::Le(hn::Min(hn::Min(width, height), shared), zero),
                                 hn::Lt(shared, hn::Mul(whole, hn::Set(floats, least)))));
    }
    uint8_t bits[8] = {};
    hn::StoreMaskBits(floats, hn::Not(skip), bits);
    for (size_t byte = 0; byte * 8 < hn::Lanes(floats); ++byte) {
      reachable |= uint32_t{bits[byte]} << (i + byte * 8);
    }
  }
  return reachable;
}

}  // namespace tensord::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::kernels {
namespace {

HWY_EXPORT(ReachableChildren);

// Up to this many boxes, testing all of them costs less than putting them in spatial order.
constexpr int32_t kUnorderedBoxes = 1024;
constexpr int64_t kCostOfBox = 4;
constexpr int kLookahead = 32;

// Fills `ranks` with the ranks of `entries` in spatial order.
absl::Status OrderSpatially(Context& context, std::span<const BoxIndex::Entry> entries,
                            int32_t* ranks) {
  const auto count = static_cast<int64_t>(entries.size());
  std::array<float, kAxisSamples> xs{};
  std::array<float, kAxisSamples> ys{};
  for (int sample = 0; sample < kAxisSamples; ++sample) {
    const Box& box = entries[SampledBox(sample, count)].box;
    xs[sample] = Middle(box.x1, box.x2);
    ys[sample] = Middle(box.y1, box.y2);
  }
  std::sort(xs.begin(), xs.end());
  std::sort(ys.begin(), ys.end());

  uint64_t* order = nullptr;
  Scratch scratch;
  TD_RETURN_IF_ERROR(scratch.Add(order, count).Allocate(context));
  const int rank_bits = BitsFor(count);
  TD_RETURN_IF_ERROR(ForEachCpu(context, count, kCostOfBox, [&](int64_t rank) {
    // As many of the group's high bits as fit, in signed order.
    const uint64_t group = (static_cast<uint32_t>(entries[rank].group) ^ 0x80000000U) >> rank_bits;
    const uint32_t place = Place(entries[rank].box, xs.data(), ys.data(), count);
    order[rank] = (group << kPlaceBits | place) << rank_bits | rank;
  }));
  TD_RETURN_IF_ERROR(SortDescending(context, {order, entries.size()}));
  return ForEachCpu(context, count, 1, [=](int64_t i) {
    ranks[i] = static_cast<int32_t>(order[i] & ((uint64_t{1} << rank_bits) - 1));
  });
}

uint32_t FirstBits(int32_t count) { return count >= 32 ? ~0U : (1U << count) - 1; }

}  // namespace

absl::Status BoxIndex::Build(Context& context, const Candidates& candidates, const Rule& rule,
                             int image, std::span<const Key> keys) {
  rule_ = rule;
  const auto count = static_cast<int32_t>(keys.size());
  std::array<int32_t, kMaxLevels + 1> sizes = {count};
  do {
    const int64_t nodes = Max<int64_t>(CeilDiv(sizes[levels_], kFanout), 1);
    scratch_.Add(nodes_[levels_], nodes).Add(remaining_[levels_], nodes);
    sizes[++levels_] = static_cast<int32_t>(nodes);
  } while (sizes[levels_] > 1);
  TD_RETURN_IF_ERROR(scratch_.Add(positions_, count).Add(ranks_, count).Allocate(context));

  Entry* entries = nullptr;
  Scratch temporary;
  TD_RETURN_IF_ERROR(temporary.Add(entries, count).Allocate(context));
  const auto gather = [&](int64_t begin, int64_t end) {
    for (int64_t rank = begin; rank < end; ++rank) {
      if (rank + kLookahead < end) {
        __builtin_prefetch(&candidates.boxes[candidates.SlotOf(image, keys[rank + kLookahead])]);
      }
      const int32_t slot = candidates.SlotOf(image, keys[rank]);
      const Box box = candidates.boxes[slot];
      const auto group = static_cast<uint32_t>(rule.Group(candidates.ClassOf(image, keys[rank])));
      entries[rank] = {
          box, candidates.rotated ? Area(candidates.rotated_boxes[slot]) : Area(box, rule.pixel),
          static_cast<int32_t>(group * kSpreadingFactor)};
    }
    return absl::OkStatus();
  };
  TD_RETURN_IF_ERROR(ParallelPieces(context, count, kCostOfBox, gather));
  if (count > kUnorderedBoxes) {
    TD_RETURN_IF_ERROR(OrderSpatially(context, {entries, keys.size()}, ranks_));
  } else {
    std::iota(ranks_, ranks_ + count, 0);
  }

  for (int level = 0; level < levels_; ++level) {
    nodes_[level][sizes[level + 1] - 1] = {};
    for (int32_t node = 0; node < sizes[level + 1]; ++node) {
      remaining_[level][node] = FirstBits(sizes[level] - node * kFanout);
    }
  }
  const auto fill_leaves = [&](int64_t begin, int64_t end) {
    for (int64_t position = begin; position < end; ++position) {
      if (position + kLookahead < end) {
        __builtin_prefetch(&entries[ranks_[position + kLookahead]]);
        __builtin_prefetch(&positions_[ranks_[position + kLookahead]], 1);
      }
      const Entry& entry = entries[ranks_[position]];
      positions_[ranks_[position]] = static_cast<int32_t>(position);
      Node& leaf = nodes_[0][position / kFanout];
      const int64_t i = position % kFanout;
      leaf.x1[i] = entry.box.x1;
      leaf.y1[i] = entry.box.y1;
      leaf.x2[i] = entry.box.x2;
      leaf.y2[i] = entry.box.y2;
      leaf.min_area[i] = entry.area;
      leaf.min_group[i] = entry.group;
    }
    return absl::OkStatus();
  };
  TD_RETURN_IF_ERROR(ParallelPieces(context, count, kCostOfBox, fill_leaves));
  for (int level = 1; level < levels_; ++level) {
    TD_RETURN_IF_ERROR(ForEachCpu(context, sizes[level], kFanout, [&](int64_t child) {
      Summarise(level, static_cast<int32_t>(child));
    }));
  }
  return absl::OkStatus();
}

void BoxIndex::Summarise(int level, int32_t child) {
  const Node& from = nodes_[level - 1][child];
  const int used = std::popcount(remaining_[level - 1][child]);
  const auto least = [used](const auto* values) {
    return *std::min_element(values, values + used);
  };
  const auto most = [used](const auto* values) { return *std::max_element(values, values + used); };
  Node& to = nodes_[level][child / kFanout];
  const int i = child % kFanout;
  to.x1[i] = least(from.x1);
  to.y1[i] = least(from.y1);
  to.x2[i] = most(from.x2);
  to.y2[i] = most(from.y2);
  to.min_area[i] = least(from.min_area);
  to.max_area[i] = most(level == 1 ? from.min_area : from.max_area);
  to.min_group[i] = least(from.min_group);
  to.max_group[i] = most(level == 1 ? from.min_group : from.max_group);
}

BoxIndex::Entry BoxIndex::At(int32_t position) const {
  const Node& leaf = nodes_[0][position / kFanout];
  const int i = position % kFanout;
  return {{leaf.x1[i], leaf.y1[i], leaf.x2[i], leaf.y2[i]}, leaf.min_area[i], leaf.min_group[i]};
}

void BoxIndex::Remove(int32_t position) {
  for (int level = 0; level < levels_; ++level, position /= kFanout) {
    uint32_t& siblings = remaining_[level][position / kFanout];
    siblings &= ~(1U << position % kFanout);
    if (siblings != 0) return;
  }
}

void BoxIndex::PrefetchLeaf(int32_t leaf) const {
  const auto* bytes = reinterpret_cast<const char*>(&nodes_[0][leaf]);
  for (size_t line = 0; line < offsetof(Node, max_area); line += 64) {
    __builtin_prefetch(bytes + line, 0, 2);
  }
}

void BoxIndex::Prepare(int32_t position, Route& route) const {
  route.size = 0;
  int64_t examined = 0;
  const auto add = [&](int32_t leaf) {
    if (route.size == Route::kMaxLeaves) return false;
    PrefetchLeaf(route.leaves[route.size++] = leaf);
    return true;
  };
  const bool fits = levels_ > 1 && Descend(levels_ - 1, 0, 1, At(position), examined, add);
  route.position = fits ? position : -1;
}

uint32_t BoxIndex::Reachable(int level, int32_t node, const Entry& query) const {
  return HWY_DYNAMIC_DISPATCH(ReachableChildren)(nodes_[level][node], level == 0, query, rule_);
}

}  // namespace tensord::kernels
#endif  // HWY_ONCE
