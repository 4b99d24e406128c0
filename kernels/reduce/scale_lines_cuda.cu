#include "tensord/kernels/elements/map.cuh"
#include "tensord/kernels/reduce/group.cuh"
#include "tensord/kernels/reduce/passes.h"
#include "tensord/kernels/reduce/reducers.h"

namespace tensord::kernels {
namespace {

constexpr int kRuns = 4;
static_assert(kLongestFusedLine == kFullBlock * kRuns * kRun);

struct FusedLines {
  Elements input;
  Elements out;
  int64_t count;
  int length;
  int group;  // The threads that share a line.
  bool softmax;
  float epsilon;
};

// Aligned lines are moved in runs. Otherwise adjacent threads take adjacent elements.
template <bool kAligned>
__global__ void __launch_bounds__(kFullBlock) ScaleLines(const __grid_constant__ FusedLines lines) {
  const int group = lines.group;
  const int member = threadIdx.x & (group - 1);
  const int64_t line = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> (__ffs(group) - 1);
  const int length = line < lines.count ? lines.length : 0;
  const int64_t base = Min(line, lines.count - 1) * lines.length;
  const auto within = [&](int r, int i) {
    return kAligned ? (r * group + member) * kRun + i : (r * kRun + i) * group + member;
  };
  const auto present = [&](int r, int i) { return within(r, kAligned ? 0 : i) < length; };
  const auto place = [&](int r, int i) { return base + (present(r, i) ? within(r, i) : 0); };

  Run<float> runs[kRuns];
  const auto for_all = [&](const auto& visit) {
#pragma unroll
    for (int r = 0; r < kRuns; ++r) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (present(r, i)) visit(runs[r][i]);
      }
    }
  };
  if constexpr (kAligned) {
    LoadRuns(
        lines.input, [&](int r) { return place(r, 0); }, runs);
  } else {
    LoadScattered(lines.input, place, runs);
  }

  float sum = 0;
  if (lines.softmax) {
    float largest = -kInfinity;
    for_all([&](float value) { largest = fmaxf(largest, value); });
    largest = GroupReduce(largest, group, [](float a, float b) { return fmaxf(a, b); });
    for_all([&](float& value) { sum += value = SoftmaxExp(value - largest); });
  } else {
    for_all([&](float value) { sum += value * value; });
  }
  sum = GroupReduce(sum, group, [](float a, float b) { return a + b; });
  const float divisor = lines.softmax ? sum : Max(sqrtf(sum), lines.epsilon);
  for_all([&](float& value) { value /= divisor; });

  VisitStorage(lines.out.dtype, [&]<typename T>(T) {
    if constexpr (std::is_same_v<T, float> || std::is_same_v<T, F16> || std::is_same_v<T, BF16>) {
      T* out = static_cast<T*>(lines.out.data) + base;
#pragma unroll
      for (int r = 0; r < kRuns; ++r) {
        const Run<T> stored = MakeRun([&](int i) { return Narrow<T>(runs[r][i]); });
        if constexpr (kAligned) {
          if (present(r, 0)) *reinterpret_cast<Run<T>*>(out + within(r, 0)) = stored;
        } else {
#pragma unroll
          for (int i = 0; i < kRun; ++i) {
            if (present(r, i)) out[within(r, i)] = stored[i];
          }
        }
      }
    }
  });
}

}  // namespace

absl::Status ScaleLinesCuda(Context& context, bool softmax, float epsilon, const TensorView& input,
                            const Lines& lines, const TensorView& out) {
  const int length = static_cast<int>(lines.length);
  const int group = 1 << BitsFor(CeilDiv(length, kRuns * kRun));
  const int threads = Max(group, 128);
  const auto kernel = length % kRun == 0 ? ScaleLines<true> : ScaleLines<false>;
  kernel<<<CeilDiv(lines.outer * group, threads), threads, 0, context.stream()>>>(
      {ElementsOf(input), ElementsOf(out), lines.outer, length, group, softmax, epsilon});
  return LaunchStatus();
}

TD_INSTANTIATE_MAP_FOR_FLOATS(ScaleLinesRun);

}  // namespace tensord::kernels
