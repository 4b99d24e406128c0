// Each kept box finds, through a BoxIndex, the remaining boxes that it drops or weakens.
#include <algorithm>
#include <bit>
#include <cstring>

#include "tensord/kernels/for_each.h"
#include "tensord/kernels/order/long_sort_cpu.h"
#include "tensord/kernels/suppress/box_index_cpu.h"
#include "tensord/kernels/suppress/spatial_order.h"
#include "tensord/kernels/suppress/suppress.h"

namespace tensord::kernels {
namespace {

// A count for each class, in the context's memory, since there may be as many classes as boxes.
class ClassCounts {
 public:
  absl::Status Allocate(Context& context, int64_t most_classes) {
    bits_ = std::bit_width(static_cast<uint64_t>(most_classes)) + 1;
    TD_RETURN_IF_ERROR(scratch_.Add(slots_, int64_t{1} << bits_).Allocate(context));
    return ForEachCpu(context, int64_t{1} << bits_, 1, [this](int64_t i) { slots_[i] = {}; });
  }

  // Returns the count from before.
  int32_t Increment(int32_t class_id) {
    const uint32_t hash = static_cast<uint32_t>(class_id) * kSpreadingFactor;
    int64_t i = hash >> (32 - bits_);
    while (slots_[i].count > 0 && slots_[i].class_id != class_id)
      i = (i + 1) % (int64_t{1} << bits_);
    slots_[i].class_id = class_id;
    return slots_[i].count++;
  }

 private:
  struct Slot {
    int32_t class_id;
    int32_t count;
  };

  Scratch scratch_;
  Slot* slots_ = nullptr;
  uint64_t bits_ = 0;
};

// One pass over the best `keys` of one image.
class Pass {
 public:
  Pass(Context& context, const SuppressProblem& problem, const Candidates& candidates, int image,
       std::span<const Key> keys)
      : context_(context),
        rule_(problem.rule),
        writer_(problem.writer),
        candidates_(candidates),
        image_(image),
        keys_(keys) {}

  absl::Status Run() {
    TD_RETURN_IF_ERROR(index_.Build(context_, candidates_, rule_, image_, keys_));
    if (rule_.max_per_class != kNoCap) {
      const int32_t classes = candidates_.class_table ? size() : Min(size(), candidates_.labels);
      TD_RETURN_IF_ERROR(kept_by_class_.Allocate(context_, classes));
    }
    return rule_.soft() ? RunSoft() : RunHard();
  }

  // One survivor past the cap proves that the cap cut something.
  bool full() const { return survivors_ > writer_.rows; }

  absl::Status Finish() const {
    writer_.Summary(rule_, image_, candidates_.tallies[image_], survivors_, class_capped_);
    return ForEachCpu(context_, writer_.rows - survivors_, 1, [this](int64_t i) {
      writer_.Padding(image_, survivors_ + static_cast<int32_t>(i));
    });
  }

 private:
  static constexpr int kRoutes = 8;
  static constexpr int32_t kRanksBetweenChecks = 1 << 16;
  static constexpr int32_t kCachedBoxes = 1 << 15;

  int32_t size() const { return static_cast<int32_t>(keys_.size()); }

  // Boxes come in order of score, so each search is in a different part of the tree.
  void PrepareAfter(int32_t rank) {
    constexpr int kNear = kRoutes - 1;
    if (size() < kCachedBoxes || rank + 2 * kNear >= size()) return;
    const int32_t far = index_.PositionOf(rank + 2 * kNear);
    const int32_t near = index_.PositionOf(rank + kNear);
    if (index_.Contains(far)) index_.PrefetchBox(far);
    if (index_.Contains(near)) index_.Prepare(near, routes_[(rank + kNear) % kRoutes]);
  }

  absl::Status RunHard() {
    for (int32_t rank = 0; rank < size() && !full(); ++rank) {
      if (rank % kRanksBetweenChecks == kRanksBetweenChecks - 1) {
        TD_RETURN_IF_ERROR(context_.CheckInterrupt());
      }
      PrepareAfter(rank);
      const int32_t position = index_.PositionOf(rank);
      const bool kept = index_.Contains(position);
      if (!kept && rule_.method != Suppression::kFast) continue;
      index_.Remove(position);
      Box box = index_.At(position).box;
      if (rule_.method != Suppression::kNone) {
        TD_RETURN_IF_ERROR(ForEachOverlapped(position, routes_[rank % kRoutes],
                                             [&](int32_t other, float /*overlap*/) {
                                               index_.Remove(other);
                                               if (rule_.method == Suppression::kMerge)
                                                 box = Enclosing(box, index_.At(other).box);
                                             }));
      }
      if (kept) Keep(keys_[rank], box);
    }
    return absl::OkStatus();
  }

  // A tournament tree over the positions tracks the best key as scores change.
  absl::Status RunSoft() {
    const int64_t count = size();
    if (count == 0) return absl::OkStatus();
    Key* best = nullptr;
    Scratch scratch;
    TD_RETURN_IF_ERROR(scratch.Add(best, 2 * count).Allocate(context_));
    TD_RETURN_IF_ERROR(ForEachCpu(context_, count, 1, [&](int64_t i) {
      best[count + i] = keys_[index_.RankAt(static_cast<int32_t>(i))];
    }));
    for (int64_t i = count - 1; i > 0; --i) {
      if (i % kCostOfCpuPhase == 0) TD_RETURN_IF_ERROR(context_.CheckInterrupt());
      best[i] = Max(best[2 * i], best[2 * i + 1]);
    }
    const auto set = [&](int32_t position, Key key) {
      if (key == 0) index_.Remove(position);
      best[count + position] = key;
      for (int64_t i = (count + position) / 2; i > 0; i /= 2) {
        const Key winner = Max(best[2 * i], best[2 * i + 1]);
        if (std::exchange(best[i], winner) == winner) break;
      }
    };
    while (best[1] != 0 && !full()) {
      int64_t node = 1;
      while (node < count) node = 2 * node + (best[2 * node] == best[1] ? 0 : 1);
      const auto position = static_cast<int32_t>(node - count);
      Keep(best[1], index_.At(position).box);
      set(position, 0);
      TD_RETURN_IF_ERROR(ForEachOverlapped(position, {}, [&](int32_t other, float overlap) {
        const Key key = best[count + other];
        set(other, rule_.Decay(key, candidates_.ClassOf(image_, key), overlap));
      }));
    }
    return absl::OkStatus();
  }

  template <typename Visit>
  absl::Status ForEachOverlapped(int32_t position, const BoxIndex::Route& route,
                                 const Visit& visit) {
    const Box box = index_.At(position).box;
    unchecked_work_ += index_.Search(position, route, [&](int32_t other) {
      const float overlap = candidates_.rotated
                                ? rule_.Overlap(RotatedAt(position), RotatedAt(other))
                                : rule_.Overlap(box, index_.At(other).box);
      if (overlap >= rule_.min_overlap) visit(other, overlap);
    });
    constexpr int64_t kNodesBetweenChecks = 16384;
    if (unchecked_work_ < kNodesBetweenChecks) return absl::OkStatus();
    unchecked_work_ = 0;
    return context_.CheckInterrupt();
  }

  const RotatedBox& RotatedAt(int32_t position) const {
    return candidates_.rotated_boxes[candidates_.SlotOf(image_, keys_[index_.RankAt(position)])];
  }

  void Keep(Key key, const Box& box) {
    if (rule_.max_per_class != kNoCap &&
        kept_by_class_.Increment(candidates_.ClassOf(image_, key)) >= rule_.max_per_class) {
      class_capped_ = true;
      return;
    }
    if (survivors_ < writer_.rows) writer_.Row(candidates_, image_, survivors_, key, box);
    ++survivors_;
  }

  Context& context_;
  const Rule& rule_;
  const SelectionWriter& writer_;
  const Candidates& candidates_;
  const int image_;
  const std::span<const Key> keys_;
  BoxIndex index_;
  std::array<BoxIndex::Route, kRoutes> routes_;
  ClassCounts kept_by_class_;
  int32_t survivors_ = 0;
  bool class_capped_ = false;
  int64_t unchecked_work_ = 0;
};

absl::Status SuppressImage(Context& context, const SuppressProblem& problem,
                           const Candidates& candidates, int image) {
  const Rule& rule = problem.rule;
  Key* const keys = candidates.KeysOf(image);
  const int64_t found = candidates.tallies[image].candidates;
  const int64_t eligible = Min<int64_t>(found, rule.max_candidates);
  // The cap is usually reached among the best few candidates, so try those first. Soft methods and
  // merging always take all the candidates.
  const bool needs_all = rule.soft() || rule.method == Suppression::kMerge;
  int64_t wanted = needs_all ? eligible : 6 * (int64_t{rule.max_detections} + 1);
  for (int64_t sorted = 0;; wanted *= 8) {
    const int64_t taken = Min(wanted, eligible);
    if (taken < found) {
      TD_RETURN_IF_ERROR(SelectLargest(context, {keys + sorted, keys + found}, taken - sorted));
    }
    TD_RETURN_IF_ERROR(SortDescending(context, {keys + sorted, keys + taken}));
    sorted = taken;
    Pass pass(context, problem, candidates, image, {keys, keys + taken});
    TD_RETURN_IF_ERROR(pass.Run());
    if (pass.full() || taken == eligible) return pass.Finish();
  }
}

// Returns how many candidates the fullest image has, which may exceed `capacity`.
absl::StatusOr<int32_t> ScanInto(Context& context, const CandidateLayout& layout, Scan scan,
                                 int32_t capacity, Candidates& candidates, Scratch& scratch) {
  AddCandidates(layout, capacity, candidates, scratch);
  TD_RETURN_IF_ERROR(scratch.Add(candidates.tallies, layout.images).Allocate(context));
  const std::span<Tally> tallies(candidates.tallies, layout.images);
  std::ranges::fill(tallies, Tally{});
  TD_RETURN_IF_ERROR(scan(candidates));
  return static_cast<int32_t>(
      std::ranges::max_element(tallies, {}, &Tally::candidates)->candidates);
}

}  // namespace

absl::StatusOr<int32_t> MostCandidatesCpu(Context& context, const SuppressProblem& problem,
                                          Scan scan) {
  Candidates candidates;
  Scratch scratch;
  return ScanInto(context, problem.layout, scan, 0, candidates, scratch);
}

absl::Status SuppressCpu(Context& context, const SuppressProblem& problem, Scan scan) {
  for (int32_t capacity = FirstCapacity(problem);;) {
    Candidates candidates;
    Scratch scratch;
    TD_ASSIGN_OR_RETURN(capacity,
                        ScanInto(context, problem.layout, scan, capacity, candidates, scratch));
    if (capacity > candidates.capacity) {
      TD_RETURN_IF_ERROR(context.CheckInterrupt());
      continue;
    }
    // At this cost, each piece is one image.
    return ParallelPieces(
        context, candidates.images, kCostOfCpuPhase, [&](int64_t image, int64_t /*end*/) {
          return SuppressImage(context, problem, candidates, static_cast<int>(image));
        });
  }
}

}  // namespace tensord::kernels
