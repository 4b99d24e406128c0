// The function objects behind image.h.
#pragma once

#include "tensord/kernels/elements/map.h"
#include "tensord/kernels/image/image.h"

namespace tensord::kernels {

// Every path adds the products in the order of the channels, and the offset last.
struct TransformedElement {
  using Compute = float;

  TD_PORTABLE float Weight(int64_t pixel, int64_t channel, int64_t from) const {
    return transform
        .matrices[(per_matrix.Divide(pixel) * out_channels.value() + channel) * in_channels + from];
  }

  TD_PORTABLE float Offset(int64_t pixel, int64_t channel) const {
    if (transform.offsets.data == nullptr) return transform.common_offset;
    return transform.offsets[per_offset.Divide(pixel) * out_channels.value() + channel];
  }

  TD_PORTABLE float operator()(int64_t pixel) const {
    const int64_t channel = out_channels.Peel(pixel);
    float sum = 0;
    for (int64_t from = 0; from < in_channels; ++from) {
      sum += Weight(pixel, channel, from) * image.Load<float>(pixel * in_channels + from);
    }
    return sum + Offset(pixel, channel);
  }

  PixelTransform transform;
  Elements image;
  int64_t pixels;
  int64_t in_channels;
  Divisor out_channels;
  Divisor per_matrix;  // These two are in pixels.
  Divisor per_offset;
};

struct ActivationElement {
  using Compute = float;

  TD_PORTABLE float operator()(int64_t sample) const {
    const int64_t channel = channels.Peel(sample);
    if (channel >= 2) return channel == 2 ? 0 : 1;
    const auto value = activations.Load<float>(first + sample * stride);
    if (channels.value() == 1) return value;
    return Max(channel == 0 ? 0 - value : value, 0.0F);
  }

  Elements activations;
  int64_t first;
  int64_t stride;
  Divisor channels;
};

// Three u8 channels to three, the common case, with its own kernel. It needs each matrix and offset
// to cover whole groups of this many pixels, or all of them.
inline constexpr int kPixelGroup = 16;
absl::Status TransformRgbCuda(Context& context, const TransformedElement& element, uint8_t* out);

}  // namespace tensord::kernels
