#pragma once

#include "tensord/kernels/elements/map.h"
#include "tensord/kernels/reduce/passes.h"

namespace tensord::kernels {

// In halves, so that the rounding error of a long sum grows slowly.
template <typename Reducer, typename Total = typename Reducer::Total>
Total CombineParts(const Reducer& reducer, const Total* totals, const Walk& each, int64_t begin,
                   int64_t end) {
  if (end - begin > 64) {
    const int64_t middle = begin + (end - begin) / 2;
    return reducer.Combine(CombineParts(reducer, totals, each, begin, middle),
                           CombineParts(reducer, totals, each, middle, end));
  }
  Total total = reducer.Start();
  for (int64_t i = begin; i < end; ++i) total = reducer.Combine(total, totals[each.Offset(0, i)]);
  return total;
}

// A task keeps a row of independent totals, which vectorises. Short rows of the input are laid side
// by side to fill it.
template <typename Reducer>
absl::Status ReduceCpu(Context& context, const ReducePlan& plan, const Reducer& shared_reducer) {
  using Total = typename Reducer::Total;
  constexpr int64_t kWidth = 256;
  constexpr int64_t kDepth = 256;
  const Lines lines = plan.lines;
  const int64_t abreast =
      Clamp<int64_t>(lines.length / 4, 1, Max<int64_t>(64 / Max<int64_t>(lines.inner, 1), 1));
  const int64_t parts = CeilDiv(lines.length, abreast * kDepth);
  const int64_t strips = CeilDiv(lines.inner, kWidth);
  const Parts second = plan.SecondPass(parts);
  const bool one_pass = second.each.count == 1;
  Total* totals = nullptr;
  Scratch scratch;
  TD_RETURN_IF_ERROR(scratch.Add(totals, one_pass ? 0 : lines.count() * parts).Allocate(context));

  const auto first_pass = [&](int64_t task) {
    const Reducer reducer = shared_reducer;
    const int64_t left = task % strips * kWidth;
    const int64_t columns = Min(kWidth, lines.inner - left);
    const int64_t slab = task / strips;
    const int64_t begin = slab % parts * abreast * kDepth;
    const int64_t end = Min(begin + abreast * kDepth, lines.length);
    Total row[kWidth];
    int32_t down[kWidth];
    typename Reducer::Compute values[kWidth];
    std::fill_n(row, abreast * columns, reducer.Start());
    for (int i = 0; i < abreast; ++i) std::fill_n(down + i * columns, columns, i);
    for (int64_t position = begin; position < end; position += abreast) {
      const int64_t size = Min(abreast, end - position) * columns;
      LoadChunk(plan.input, (slab / parts * lines.length + position) * lines.inner + left, 1, size,
                values);
      for (int64_t i = 0; i < size; ++i) {
        row[i] = reducer.Combine(row[i], reducer.Lift(values[i], position + down[i]));
      }
    }
    for (int64_t column = 0; column < columns; ++column) {
      Total total = row[column];
      for (int64_t i = 1; i < abreast; ++i)
        total = reducer.Combine(total, row[i * columns + column]);
      const int64_t place = slab * lines.inner + left + column;
      if (one_pass) {
        reducer.Finish(place, total);
      } else {
        totals[place] = total;
      }
    }
  };
  const int64_t cost = Min(lines.length, abreast * kDepth) * Min(lines.inner, kWidth);
  TD_RETURN_IF_ERROR(ParallelTasks(context, lines.outer * parts * strips, cost, first_pass));
  if (one_pass) return absl::OkStatus();
  return ParallelTasks(context, second.outputs.count, second.each.count, [&](int64_t index) {
    const Total* own = second.each.count > 0 ? totals + second.outputs.Offset(0, index) : nullptr;
    shared_reducer.Finish(index,
                          CombineParts(shared_reducer, own, second.each, 0, second.each.count));
  });
}

}  // namespace tensord::kernels
