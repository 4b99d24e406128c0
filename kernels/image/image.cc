#include "tensord/kernels/image/image.h"

#include "tensord/kernels/image/pixels.h"

namespace tensord::kernels {
namespace {

constexpr int64_t kMostChunkedChannels = 16;

// Works on the channels of a chunk of pixels apart, so that the arithmetic vectorises.
absl::Status TransformChunks(Context& context, const TransformedElement& element, Elements out) {
  constexpr int64_t kChunk = 256;
  const int64_t in_channels = element.in_channels;
  const int64_t out_channels = element.out_channels.value();
  const int64_t alike = Min(element.per_matrix.value(), element.per_offset.value());
  const int64_t chunks = CeilDiv(alike, kChunk);
  return ParallelTasks(context, element.pixels / alike * chunks,
                       kChunk * Max(in_channels, out_channels), [&](int64_t task) {
                         const int64_t first = task / chunks * alike + task % chunks * kChunk;
                         const int64_t size = Min(kChunk, alike - task % chunks * kChunk);
                         float planes[kMostChunkedChannels][kChunk];
                         float results[kMostChunkedChannels * kChunk];
                         for (int64_t from = 0; from < in_channels; ++from) {
                           LoadChunk(element.image, first * in_channels + from, in_channels, size,
                                     planes[from]);
                         }
                         for (int64_t channel = 0; channel < out_channels; ++channel) {
                           float sums[kChunk] = {};
                           for (int64_t from = 0; from < in_channels; ++from) {
                             const float weight = element.Weight(first, channel, from);
                             for (int64_t i = 0; i < size; ++i) sums[i] += weight * planes[from][i];
                           }
                           const float offset = element.Offset(first, channel);
                           for (int64_t i = 0; i < size; ++i)
                             results[i * out_channels + channel] = sums[i] + offset;
                         }
                         StoreChunk(results, size * out_channels, out, first * out_channels);
                       });
}

// For pixels of any number of channels, which are read a chunk at a time.
absl::Status TransformWide(Context& context, const TransformedElement& element, Elements out) {
  constexpr int64_t kChunk = 1024;
  const int64_t in_channels = element.in_channels;
  const int64_t out_channels = element.out_channels.value();
  const Floats& matrices = element.transform.matrices;
  const auto transform = [&](int64_t begin, int64_t end) -> absl::Status {
    float values[kChunk];
    for (int64_t index = begin; index < end; ++index) {
      int64_t pixel = index;
      const int64_t channel = element.out_channels.Peel(pixel);
      const int64_t row = (element.per_matrix.Divide(pixel) * out_channels + channel) * in_channels;
      float sum = 0;
      for (int64_t from = 0; from < in_channels; from += kChunk) {
        if (from > 0 && from % kCostOfCpuPhase == 0) TD_RETURN_IF_ERROR(context.CheckInterrupt());
        const int64_t size = Min(kChunk, in_channels - from);
        LoadChunk(element.image, pixel * in_channels + from, 1, size, values);
        for (int64_t i = 0; i < size; ++i) sum += matrices[row + from + i] * values[i];
      }
      sum += element.Offset(pixel, channel);
      StoreChunk(&sum, 1, out, index);
    }
    return absl::OkStatus();
  };
  return ParallelPieces(context, element.pixels * out_channels, in_channels + 8, transform);
}

}  // namespace

absl::Status LinearTransform(Context& context, const PixelTransform& transform,
                             const TensorView& image, const TensorView& out) {
  if (out.spec.elements() == 0) return absl::OkStatus();
  const int64_t in_channels = image.spec.dim(-1);
  const int64_t out_channels = out.spec.dim(-1);
  const int64_t pixels = out.spec.elements() / out_channels;
  const TransformedElement element = {transform,
                                      ElementsOf(image),
                                      pixels,
                                      in_channels,
                                      Divisor(out_channels),
                                      Divisor(pixels / transform.matrix_count),
                                      Divisor(pixels / transform.offset_count)};
  if (context.backend() == Backend::kCpu) {
    return Max(in_channels, out_channels) <= kMostChunkedChannels
               ? TransformChunks(context, element, ElementsOf(out))
               : TransformWide(context, element, ElementsOf(out));
  }
  if constexpr (kCudaBuilt) {
    const int64_t alike = Min(element.per_matrix.value(), element.per_offset.value());
    if (image.spec == out.spec && out.spec.dtype() == DType::kU8 && out_channels == 3 &&
        (alike == pixels || alike % kPixelGroup == 0)) {
      return TransformRgbCuda(context, element, out.as<uint8_t>());
    }
  }
  return Generate(context, out, element, 4 * in_channels);
}

absl::Status VisualizeActivation(Context& context, const TensorView& activations, int64_t first,
                                 int64_t stride, const TensorView& out) {
  return Generate(
      context, out,
      ActivationElement{ElementsOf(activations), first, stride, Divisor(out.spec.dim(-1))});
}

}  // namespace tensord::kernels
