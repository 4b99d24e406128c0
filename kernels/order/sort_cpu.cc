#include <tbb/task_arena.h>

#include "tensord/kernels/for_each.h"
#include "tensord/kernels/order/long_sort_cpu.h"
#include "tensord/kernels/order/rows.h"

namespace tensord::kernels {
namespace {

// An item is a key above an index. No two are equal, so any sort of them is stable.
uint64_t MakeItem(uint32_t key, int64_t index) { return uint64_t{key} << 32 | index; }
hwy::uint128_t MakeItem(uint64_t key, int64_t index) { return {static_cast<uint64_t>(index), key}; }
uint32_t IndexOf(uint64_t item) { return static_cast<uint32_t>(item); }
uint32_t IndexOf(hwy::uint128_t item) { return static_cast<uint32_t>(item.lo); }

// `items` is a buffer of `room` entries. Each time it fills, it is sorted and cut to the best
// `kept`. After that, only items better than the worst of those are added.
template <typename Bits, typename Item>
absl::Status SortRow(Context& context, const RowSort& sort, int64_t row, Item* items,
                     int64_t room) {
  const KeyCoder coder = sort.coder;
  const Bits* input = static_cast<const Bits*>(sort.input) + row * sort.length;
  const auto item_at = [input, coder](int64_t index) {
    return MakeItem(coder.Encode<KeyOf<Bits>>(input[index]), index);
  };
  TD_RETURN_IF_ERROR(ForEachCpu(context, room, 1, [=](int64_t i) { items[i] = item_at(i); }));
  TD_RETURN_IF_ERROR(SortAscending(context, {items, items + room}));
  for (int64_t index = room, unchecked = room; index < sort.length;) {
    const Item worst = items[sort.kept - 1];
    int64_t count = sort.kept;
    while (index < sort.length && count < room) {
      if (index - unchecked >= kCostOfCpuPhase) {
        TD_RETURN_IF_ERROR(context.CheckInterrupt());
        unchecked = index;
      }
      for (const int64_t end = Min(index + kCostOfCpuPhase, sort.length);
           index < end && count < room; ++index) {
        if (const Item item = item_at(index); item < worst) items[count++] = item;
      }
    }
    TD_RETURN_IF_ERROR(SortAscending(context, {items, items + count}));
  }
  return ForEachCpu(context, sort.kept, 2,
                    [&](int64_t rank) { sort.Write<Bits>(row, rank, IndexOf(items[rank])); });
}

}  // namespace

absl::Status SortRowsCpu(Context& context, const RowSort& sort) {
  return VisitBits(sort.element_bytes, [&]<typename Bits>(Bits /*type*/) -> absl::Status {
    using Item = decltype(MakeItem(KeyOf<Bits>{}, 0));
    const int64_t room = Min(sort.length, 2 * sort.kept + 256);
    // The rows of a batch share one allocation.
    const int64_t batch = Min(
        sort.rows, Max<int64_t>((1 << 20) / sort.length, tbb::this_task_arena::max_concurrency()));
    Item* items = nullptr;
    Scratch scratch;
    TD_RETURN_IF_ERROR(scratch.Add(items, batch * room).Allocate(context));
    for (int64_t first = 0; first < sort.rows; first += batch) {
      if (first > 0) TD_RETURN_IF_ERROR(context.FinishPhase());
      const auto sort_rows = [&](int64_t begin, int64_t end) -> absl::Status {
        for (int64_t i = begin; i < end; ++i) {
          TD_RETURN_IF_ERROR(SortRow<Bits>(context, sort, first + i, items + i * room, room));
        }
        return absl::OkStatus();
      };
      TD_RETURN_IF_ERROR(
          ParallelPieces(context, Min(batch, sort.rows - first), sort.length, sort_rows));
    }
    return absl::OkStatus();
  });
}

}  // namespace tensord::kernels
