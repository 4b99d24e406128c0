// A list is split around pivots until its parts are short enough to sort in one go.
#include "tensord/kernels/order/long_sort_cpu.h"

#include <algorithm>
#include <random>

#include <hwy/contrib/sort/vqsort.h>

#include "tensord/kernels/for_each.h"

namespace tensord::kernels {
namespace {

// One thread sorts this many bytes in a few tens of milliseconds.
constexpr size_t kShortBytes = 16 << 20;

template <typename Order, typename Item>
bool Precedes(const Item& a, const Item& b) {
  return Order().IsAscending() ? a < b : b < a;
}

// Moves about half of the items, those that come first, to the front. Returns how many they are.
template <typename Order, typename Item>
absl::StatusOr<size_t> Split(Context& context, std::span<Item> items) {
  // The sample is random so that no input always splits badly. The result does not depend on it.
  std::minstd_rand random(std::random_device{}());
  std::array<Item, 63> sample;
  const size_t stratum = items.size() / sample.size();
  for (size_t i = 0; i < sample.size(); ++i) sample[i] = items[i * stratum + random() % stratum];
  std::sort(sample.begin(), sample.end(), Precedes<Order, Item>);
  const Item pivot = sample[sample.size() / 2];

  size_t front = 0;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i % kCostOfCpuPhase == 0) TD_RETURN_IF_ERROR(context.CheckInterrupt());
    const Item item = items[i];
    items[i] = items[front];
    items[front] = item;
    front += Precedes<Order>(item, pivot) ? 1 : 0;
  }
  return front;
}

template <typename Order, typename Item>
absl::Status SortIn(Context& context, std::span<Item> items) {
  if (items.size_bytes() <= kShortBytes) {
    thread_local const hwy::Sorter sorter;
    sorter(items.data(), items.size(), Order());
    return absl::OkStatus();
  }
  TD_ASSIGN_OR_RETURN(const size_t front, Split<Order>(context, items));
  return ParallelPieces(context, 2, kCostOfCpuPhase, [&](int64_t half, int64_t /*end*/) {
    return SortIn<Order>(context, half == 0 ? items.first(front) : items.subspan(front));
  });
}

}  // namespace

absl::Status SortAscending(Context& context, std::span<uint64_t> items) {
  return SortIn<hwy::SortAscending>(context, items);
}

absl::Status SortAscending(Context& context, std::span<hwy::uint128_t> items) {
  return SortIn<hwy::SortAscending>(context, items);
}

absl::Status SortDescending(Context& context, std::span<uint64_t> items) {
  return SortIn<hwy::SortDescending>(context, items);
}

absl::Status SelectLargest(Context& context, std::span<uint64_t> items, int64_t count) {
  const auto boundary = items.begin() + count;
  while (items.size_bytes() > kShortBytes) {
    TD_ASSIGN_OR_RETURN(const size_t front, Split<hwy::SortDescending>(context, items));
    const std::span<uint64_t> larger = items.first(front);
    items = boundary < larger.end() ? larger : items.subspan(front);
  }
  std::nth_element(items.begin(), boundary, items.end(), std::greater());
  return absl::OkStatus();
}

}  // namespace tensord::kernels
