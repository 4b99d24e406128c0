#include "tensord/kernels/elements/map.cuh"
#include "tensord/kernels/reduce/group.cuh"
#include "tensord/kernels/reduce/passes.h"
#include "tensord/kernels/reduce/reducers.h"

namespace tensord::kernels {
namespace {

constexpr int kVectors = 4;
static_assert(kLongestFusedLine == kFullBlock * kVectors * kVecSize);
static_assert(kLongestFusedColumn * kWarp == kLongestFusedLine);

struct FusedLines {
  Elements input;
  Elements out;
  int64_t count;
  int length;
  int group;  // The threads that share a line.
  bool softmax;
  float epsilon;
};

template <typename T>
constexpr bool kIsResult =
    std::is_same_v<T, float> || std::is_same_v<T, F16> || std::is_same_v<T, BF16>;

// `for_all` visits this thread's part of a line, and `over_line` combines a value of each part.
template <typename ForAll, typename OverLine>
__device__ __forceinline__ void Scale(const FusedLines& lines, const ForAll& for_all,
                                      const OverLine& over_line) {
  float sum = 0;
  if (lines.softmax) {
    float largest = -kInfinity;
    for_all([&](float value) { largest = fmaxf(largest, value); });
    largest = over_line(largest, [](float a, float b) { return fmaxf(a, b); });
    for_all([&](float& value) { sum += value = SoftmaxExp(value - largest); });
  } else {
    for_all([&](float value) { sum += value * value; });
  }
  sum = over_line(sum, [](float a, float b) { return a + b; });
  const float divisor = lines.softmax ? sum : Max(sqrtf(sum), lines.epsilon);
  for_all([&](float& value) { value /= divisor; });
}

// Aligned lines are moved as vectors. Otherwise adjacent threads take adjacent elements.
template <bool kAligned>
__global__ void __launch_bounds__(kFullBlock) ScaleLines(const __grid_constant__ FusedLines lines) {
  const int group = lines.group;
  const int member = threadIdx.x & (group - 1);
  const int64_t line = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> (__ffs(group) - 1);
  const int length = line < lines.count ? lines.length : 0;
  const int64_t base = Min(line, lines.count - 1) * lines.length;
  const auto within = [&](int r, int i) {
    return kAligned ? (r * group + member) * kVecSize + i : (r * kVecSize + i) * group + member;
  };
  const auto present = [&](int r, int i) { return within(r, kAligned ? 0 : i) < length; };
  const auto place = [&](int r, int i) { return base + (present(r, i) ? within(r, i) : 0); };

  Vec4<float> runs[kVectors];
  const auto for_all = [&](const auto& visit) {
#pragma unroll
    for (int r = 0; r < kVectors; ++r) {
#pragma unroll
      for (int i = 0; i < kVecSize; ++i) {
        if (present(r, i)) visit(runs[r][i]);
      }
    }
  };
  if constexpr (kAligned) {
    LoadVectors(
        lines.input, [&](int r) { return place(r, 0); }, runs);
  } else {
    LoadScattered(lines.input, place, runs);
  }

  Scale(lines, for_all,
        [&](float value, auto combine) { return GroupReduce(value, group, combine); });

  VisitStorage(lines.out.dtype, [&]<typename T>(T) {
    if constexpr (kIsResult<T>) {
      T* out = static_cast<T*>(lines.out.data) + base;
#pragma unroll
      for (int r = 0; r < kVectors; ++r) {
        const Vec4<T> stored = MakeVec4([&](int i) { return Narrow<T>(runs[r][i]); });
        if constexpr (kAligned) {
          if (present(r, 0)) *reinterpret_cast<Vec4<T>*>(out + within(r, 0)) = stored;
        } else {
#pragma unroll
          for (int i = 0; i < kVecSize; ++i) {
            if (present(r, i)) out[within(r, i)] = stored[i];
          }
        }
      }
    }
  });
}

// For lines along any axis but the last. Adjacent threads take adjacent lines.
__global__ void __launch_bounds__(kFullBlock)
    ScaleColumns(const __grid_constant__ FusedLines lines, Divisor inner) {
  __shared__ float shares[kFullBlock];
  const int64_t line = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  int64_t outer = Min(line, lines.count - 1);
  const int64_t column = inner.Peel(outer);
  const int top = threadIdx.y * kVectors * kVecSize;
  const int held = line < lines.count ? lines.length - top : 0;
  const int64_t first = (outer * lines.length + top) * inner.value() + column;
  Vec4<float> runs[kVectors];
  const auto each_held = [&](const auto& visit) {
#pragma unroll
    for (int k = 0; k < kVectors * kVecSize; ++k) {
      if (k < held) visit(k, runs[k / kVecSize][k % kVecSize]);
    }
  };
  LoadScattered(
      lines.input.From(first),
      [&](int r, int i) {
        return r * kVecSize + i < held ? (r * kVecSize + i) * inner.value() : 0;
      },
      runs);

  const auto for_all = [&](const auto& visit) {
    each_held([&](int, float& value) { visit(value); });
  };
  Scale(lines, for_all, [&](float value, auto combine) {
    __syncthreads();
    shares[threadIdx.y * blockDim.x + threadIdx.x] = value;
    __syncthreads();
    value = shares[threadIdx.x];
    for (int y = 1; y < lines.group; ++y)
      value = combine(value, shares[y * blockDim.x + threadIdx.x]);
    return value;
  });

  VisitStorage(lines.out.dtype, [&]<typename T>(T) {
    if constexpr (kIsResult<T>) {
      T* out = static_cast<T*>(lines.out.data) + first;
      each_held([&](int k, float value) { out[k * inner.value()] = Narrow<T>(value); });
    }
  });
}

}  // namespace

absl::Status ScaleLinesCuda(Context& context, bool softmax, float epsilon, const TensorView& input,
                            const Lines& lines, const TensorView& out) {
  const int length = static_cast<int>(lines.length);
  if (lines.inner > 1) {
    const int down = CeilDiv(length, kVectors * kVecSize);
    const dim3 threads(Max(8 / down, 1) * kWarp, down);
    return Launch(
        context, ScaleColumns, {CeilDiv(lines.count(), threads.x), threads},
        {ElementsOf(input), ElementsOf(out), lines.count(), length, down, softmax, epsilon},
        Divisor(lines.inner));
  }
  const int group = 1 << BitsFor(CeilDiv(length, kVectors * kVecSize));
  const int threads = Max(group, 128);
  const auto kernel = length % kVecSize == 0 ? ScaleLines<true> : ScaleLines<false>;
  return Launch(context, kernel, {CeilDiv(lines.outer * group, threads), threads},
                {ElementsOf(input), ElementsOf(out), lines.outer, length, group, softmax, epsilon});
}

TD_INSTANTIATE_MAP_FOR_FLOATS(ScaleLinesFunction);

}  // namespace tensord::kernels
