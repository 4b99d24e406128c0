#include "tensord/kernels/elements/vectors.cuh"
#include "tensord/kernels/launch.cuh"
#include "tensord/kernels/reduce/group.cuh"
#include "tensord/kernels/reduce/passes.h"
#include "tensord/kernels/reduce/reducers.h"
#include "tensord/kernels/reduce/short_lines.cuh"

namespace tensord::kernels {
namespace {

constexpr int kThreads = 256;

// Each [length, inner] slab is seen as rows of `width` elements: `abreast` of its own rows side by
// side. A thread sums one vector of columns down those, so loads are adjacent whatever the shape.
struct Sweep {
  explicit Sweep(const ReducePlan& plan);

  Elements input;
  int64_t slabs;
  int64_t slab_size;
  int64_t abreast;
  int64_t width;
  Divisor inner;
  Divisor threads;  // Per slab.
  int fold = 0;     // If `inner` is 1, this many threads then combine all their columns.
  int64_t parts;
};

Sweep::Sweep(const ReducePlan& plan)
    : input(plan.input),
      slabs(plan.lines.outer),
      slab_size(plan.lines.length * plan.lines.inner),
      inner(plan.lines.inner) {
  constexpr int64_t kEnoughThreads = 1 << 19;
  constexpr int64_t kFewestPerThread = 16;
  const Lines& lines = plan.lines;
  const int64_t most = Max<int64_t>(lines.length / kFewestPerThread, 1);
  if (lines.inner == 1) {
    fold = static_cast<int>(std::bit_floor<uint64_t>(Min<int64_t>(most, kWarp)));
    parts = Max<int64_t>(Min(kEnoughThreads / slabs, most / 2) / kWarp, 1);
    abreast = parts * fold * kVecSize;
  } else {
    // Put narrow rows side by side to fill a cache line, but limit the second pass's work.
    const int64_t wanted =
        Max(kEnoughThreads * kVecSize / lines.count(), CeilDiv(kWarp, lines.inner));
    abreast = Min<int64_t>(Min(wanted, most), 1 << 16);
    if (abreast > kVecSize) abreast -= abreast % kVecSize;
    parts = abreast;
  }
  width = abreast * lines.inner;
  threads = Divisor(CeilDiv(width, kVecSize));
}

// What a thread keeps of one column, whose elements it meets in order.
template <typename Reducer>
struct Tally {
  using Total = typename Reducer::Total;

  __device__ void Add(const Reducer& reducer, typename Reducer::Compute value, uint32_t /*step*/) {
    total = reducer.Combine(total, reducer.Lift(value, 0));
  }
  __device__ Total Result(int64_t /*first*/, int64_t /*stride*/) const { return total; }

  Total total;
};

// A thread sees its elements in order, so ties need no comparison of positions, and a 32-bit step
// count can replace the 64-bit position.
template <typename C>
struct Tally<ArgExtreme<C>> {
  using Total = typename ArgExtreme<C>::Total;

  __device__ Tally(Total start) : best(start.value) {}
  __device__ void Add(const ArgExtreme<C>& reducer, C value, uint32_t step) {
    value = reducer.Lift(value, 0).value;
    const bool wins = !(value <= best) && !IsNan(best);
    best = wins ? value : best;
    best_step = wins ? step : best_step;
  }
  __device__ Total Result(int64_t first, int64_t stride) const {
    return {best, first + best_step * stride};
  }

  C best;
  uint32_t best_step = 0;
};

// With null `totals` it finishes the results itself.
template <typename Reducer, typename Total = typename Reducer::Total>
__global__ void __launch_bounds__(kThreads, 4)
    FirstPass(const __grid_constant__ Sweep sweep, const __grid_constant__ Reducer reducer,
              Total* totals) {
  using C = typename Reducer::Compute;
  constexpr int kVectors = 64 / sizeof(Vec4<C>);
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  int64_t slab = thread;
  const int64_t column = sweep.threads.Peel(slab) * kVecSize;
  const int columns = Min<int64_t>(sweep.width - column, kVecSize);
  const int64_t end = slab < sweep.slabs ? sweep.slab_size : 0;
  const int64_t base = slab * sweep.slab_size;
  const bool aligned = (sweep.width | sweep.slab_size) % kVecSize == 0;

  Vec4<Tally<Reducer>> tallies = MakeVec4([&](int) { return Tally<Reducer>{reducer.Start()}; });
  Vec4<C> runs[kVectors];
  int64_t first = column;
  uint32_t step = 0;
  for (; aligned && first + (kVectors - 1) * sweep.width < end; first += kVectors * sweep.width) {
    LoadVectors(
        sweep.input, [&](int r) { return base + first + r * sweep.width; }, runs);
#pragma unroll
    for (int r = 0; r < kVectors; ++r, ++step) {
#pragma unroll
      for (int i = 0; i < kVecSize; ++i) tallies[i].Add(reducer, runs[r][i], step);
    }
  }
  for (; first < end; first += kVectors * sweep.width) {
    int sizes[kVectors];
#pragma unroll
    for (int r = 0; r < kVectors; ++r)
      sizes[r] = Clamp<int64_t>(end - first - r * sweep.width, 0, columns);
    const auto start = [&](int r) { return base + first + (sizes[r] > 0 ? r * sweep.width : 0); };
    if (aligned) {
      LoadVectors(sweep.input, start, runs);
    } else {
      LoadScattered(
          sweep.input, [&](int r, int i) { return start(r) + (i < sizes[r] ? i : 0); }, runs);
    }
#pragma unroll
    for (int r = 0; r < kVectors; ++r, ++step) {
#pragma unroll
      for (int i = 0; i < kVecSize; ++i) {
        if (i < sizes[r]) tallies[i].Add(reducer, runs[r][i], step);
      }
    }
  }
  Vec4<Total> own = MakeVec4(
      [&](int i) { return tallies[i].Result(sweep.inner.Divide(column + i), sweep.abreast); });

  int64_t place = slab * sweep.width + column;
  int results = slab < sweep.slabs ? columns : 0;
  if (sweep.fold > 0) {
    const auto combine = [&](Total a, Total b) { return reducer.Combine(a, b); };
    own[0] = GroupReduce(combine(combine(own[0], own[1]), combine(own[2], own[3])),
                         Min(sweep.fold, kWarp), combine);
    place = thread >> (__ffs(sweep.fold) - 1);
    results = Min(results, (thread & (sweep.fold - 1)) == 0 ? 1 : 0);
  }
#pragma unroll
  for (int i = 0; i < kVecSize; ++i) {
    if (i >= results) break;
    if (totals == nullptr) {
      reducer.Finish(place + i, own[i]);
    } else {
      totals[place + i] = own[i];
    }
  }
}

// `group` threads share each output.
template <typename Reducer, typename Total = typename Reducer::Total>
__global__ void __launch_bounds__(kFullBlock)
    SecondPass(const __grid_constant__ Parts parts, const __grid_constant__ Reducer reducer,
               const Total* __restrict__ totals, int group) {
  const int64_t output = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> (__ffs(group) - 1);
  const int member = threadIdx.x & (group - 1);
  const bool active = output < parts.outputs.count;
  const Total* own = totals + parts.outputs.Offset(0, active ? output : 0);
  const int64_t count = active ? parts.each.count : 0;
  Total total = reducer.Start();
  for (int64_t first = member; first < count; first += kVecSize * group) {
    const Vec4<int64_t> places =
        MakeVec4([&](int i) { return parts.each.Offset(0, Min(first + i * group, count - 1)); });
    const Vec4<Total> loaded = MakeVec4([&](int i) { return own[places[i]]; });
#pragma unroll
    for (int i = 0; i < kVecSize; ++i) {
      if (first + i * group < count) total = reducer.Combine(total, loaded[i]);
    }
  }
  total = GroupReduce(total, group, [&](Total a, Total b) { return reducer.Combine(a, b); });
  if (active && member == 0) reducer.Finish(output, total);
}

}  // namespace

template <typename Reducer>
absl::Status ReduceCuda(Context& context, const ReducePlan& plan, const Reducer& reducer) {
  typename Reducer::Total* totals = nullptr;
  Scratch scratch;
  Parts second = plan.SecondPass(0);
  if (plan.lines.count() > 0 && plan.lines.length > 0) {
    const Sweep sweep(plan);
    second = plan.SecondPass(sweep.parts);
    if (second.each.count == 1 && HasShortLines(plan))
      return ReduceShortLines(context, plan, reducer);
    if (second.each.count > 1) {
      TD_RETURN_IF_ERROR(scratch.Add(totals, plan.lines.count() * sweep.parts).Allocate(context));
    }
    TD_RETURN_IF_ERROR(Launch(context, FirstPass<Reducer>,
                              {CeilDiv(sweep.slabs * sweep.threads.value(), kThreads), kThreads},
                              sweep, reducer, totals));
  }
  if (second.each.count != 1) {
    const int64_t wanted =
        Min(CeilDiv(second.each.count, kVecSize), (1 << 17) / second.outputs.count);
    const int group =
        static_cast<int>(std::bit_floor<uint64_t>(Clamp<int64_t>(wanted, 1, kFullBlock)));
    const int threads = Max(group, kThreads);
    TD_RETURN_IF_ERROR(Launch(context, SecondPass<Reducer>,
                              {CeilDiv(second.outputs.count * group, threads), threads}, second,
                              reducer, totals, group));
  }
  return absl::OkStatus();
}

#define TD_INSTANTIATE_REDUCER(Reducer) \
  template absl::Status ReduceCuda(Context&, const ReducePlan&, const Reducer&)

TD_INSTANTIATE_REDUCER(Summing<float>);
TD_INSTANTIATE_REDUCER(Summing<double>);
TD_INSTANTIATE_REDUCER(Summing<int64_t>);
TD_INSTANTIATE_REDUCER(Extreme<float>);
TD_INSTANTIATE_REDUCER(Extreme<double>);
TD_INSTANTIATE_REDUCER(Extreme<int64_t>);
TD_INSTANTIATE_REDUCER(ArgExtreme<float>);
TD_INSTANTIATE_REDUCER(ArgExtreme<double>);
TD_INSTANTIATE_REDUCER(ArgExtreme<int64_t>);
TD_INSTANTIATE_REDUCER(ExpSumming<float>);
TD_INSTANTIATE_REDUCER(ExpSumming<double>);

}  // namespace tensord::kernels
