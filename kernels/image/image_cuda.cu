#include "tensord/kernels/elements/map.cuh"
#include "tensord/kernels/image/pixels.h"
#include "tensord/kernels/warp.cuh"

namespace tensord::kernels {
namespace {

constexpr int kPixelThreads = 128;
constexpr int kChannels = 3;
constexpr int kWarpPixels = kWarp * kPixelGroup;

// A thread transforms a group of pixels. The warp then trades its results through shared memory, so
// that each store covers adjacent bytes.
__global__ void __launch_bounds__(kPixelThreads)
    TransformRgb(const __grid_constant__ TransformedElement element, uint8_t* out) {
  __shared__ Vec4<uint32_t> traded[kPixelThreads / kWarp][kWarp * kChannels];
  const int64_t group = int64_t{blockIdx.x} * kPixelThreads + threadIdx.x;
  const int64_t warp_pixel = (group - Lane()) * kPixelGroup;
  if (warp_pixel + kWarpPixels > element.pixels) {
    for (int64_t i = warp_pixel * kChannels + Lane(); i < element.pixels * kChannels; i += kWarp) {
      out[i] = Narrow<uint8_t>(element(i));
    }
    return;
  }
  Vec4<uint32_t> words[kChannels];
#pragma unroll
  for (int i = 0; i < kChannels; ++i)
    words[i] = static_cast<const Vec4<uint32_t>*>(element.image.data)[group * kChannels + i];
  float weights[kChannels][kChannels];
  float offsets[kChannels];
#pragma unroll
  for (int channel = 0; channel < kChannels; ++channel) {
    offsets[channel] = element.Offset(group * kPixelGroup, channel);
#pragma unroll
    for (int from = 0; from < kChannels; ++from)
      weights[channel][from] = element.Weight(group * kPixelGroup, channel, from);
  }

  const auto input = [&](int byte) {
    return __uint_as_float(
               __byte_perm(words[byte / 16][byte / 4 % 4], 0x4B000000, 0x7440 + byte % 4)) -
           0x1p23F;
  };
  // The result is in the low byte. fmaxf turns NaN into 0.
  const auto output = [&](int byte) {
    const int channel = byte % kChannels;
    const int first = byte - channel;
    const float sum = weights[channel][0] * input(first) + weights[channel][1] * input(first + 1) +
                      weights[channel][2] * input(first + 2) + offsets[channel];
    return __float_as_uint(fminf(fmaxf(sum, 0), 255) + 0x1.8p23F);
  };
#pragma unroll
  for (int i = 0; i < kChannels; ++i) {
    traded[WarpIndex()][Lane() * kChannels + i] = MakeVec4([&](int word) {
      const int byte = i * 16 + word * 4;
      return __byte_perm(__byte_perm(output(byte), output(byte + 1), 0x40),
                         __byte_perm(output(byte + 2), output(byte + 3), 0x40), 0x5410);
    });
  }
  __syncwarp();
  auto* results = reinterpret_cast<Vec4<uint32_t>*>(out + warp_pixel * kChannels);
#pragma unroll
  for (int i = 0; i < kChannels; ++i)
    results[i * kWarp + Lane()] = traded[WarpIndex()][i * kWarp + Lane()];
}

}  // namespace

absl::Status TransformRgbCuda(Context& context, const TransformedElement& element, uint8_t* out) {
  return Launch(context, TransformRgb,
                {CeilDiv(element.pixels, kPixelThreads * kPixelGroup), kPixelThreads}, element,
                out);
}

TD_INSTANTIATE_MAP(ByIndex<TransformedElement>);
TD_INSTANTIATE_MAP(ByIndex<ActivationElement>);

}  // namespace tensord::kernels
