// One pixel of a resized image. OpenCV and Pillow both compute in fixed point, so their results can
// be reproduced exactly on any device.
#pragma once

#include "tensord/kernels/image/resize.h"

namespace tensord::kernels {

// What each pixel along one axis of the result reads. For OpenCV, a row of the table is two source
// indices and their weights. For Pillow, it is the first index, a count, and that many weights.
struct Taps {
  static constexpr int kOpenCvBits = 11;
  static constexpr int kPillowBits = 22;

  TD_PORTABLE const int32_t* operator[](int64_t index) const { return table + index * row_length; }

  const int32_t* table;
  int64_t row_length;
};

struct Channels {
  int32_t value[3];
};

TD_PORTABLE Channels OpenCvPixel(const PixelView& image, const int32_t* x, const int32_t* y) {
  const uint8_t* corners[] = {image.At(x[0], y[0]), image.At(x[1], y[0]), image.At(x[0], y[1]),
                              image.At(x[1], y[1])};
  Channels pixel = {};
  for (int c = 0; c < 3; ++c) {
    const int32_t upper = corners[0][c] * x[2] + corners[1][c] * x[3];
    const int32_t lower = corners[2][c] * x[2] + corners[3][c] * x[3];
    pixel.value[c] = (((y[2] * (upper >> 4)) >> 16) + ((y[3] * (lower >> 4)) >> 16) + 2) >> 2;
  }
  return pixel;
}

// Pillow resizes one axis after the other, and rounds to bytes between them.
TD_PORTABLE Channels PillowPixel(const uint8_t* origin, const int32_t* first_pass,
                                 int64_t first_step, const int32_t* second_pass,
                                 int64_t second_step) {
  constexpr int32_t kHalf = 1 << (Taps::kPillowBits - 1);
  Channels pixel = {{kHalf, kHalf, kHalf}};
  const uint8_t* line = origin + first_pass[0] * first_step + second_pass[0] * second_step;
  for (int32_t j = 0; j < second_pass[1]; ++j) {
    Channels sum = {{kHalf, kHalf, kHalf}};
    for (int32_t i = 0; i < first_pass[1]; ++i) {
      const uint8_t* source = line + j * second_step + i * first_step;
      for (int c = 0; c < 3; ++c) sum.value[c] += source[c] * first_pass[2 + i];
    }
    for (int c = 0; c < 3; ++c) {
      pixel.value[c] += Min(sum.value[c] >> Taps::kPillowBits, 255) * second_pass[2 + j];
    }
  }
  for (int32_t& value : pixel.value) value = Min(value >> Taps::kPillowBits, 255);
  return pixel;
}

// `Bits` is an unsigned integer as wide as an element of the result.
template <typename Bits>
struct ResizedPixel {
  enum Method { kOpenCv, kPillowAcrossFirst, kPillowDownFirst };

  TD_PORTABLE Channels Read(int32_t x, int32_t y) const {
    if (x < 0 || y < 0 || x >= fit.size.width || y >= fit.size.height) return {{fill, fill, fill}};
    if (method == kOpenCv) return OpenCvPixel(image, across[x], down[y]);
    return method == kPillowAcrossFirst
               ? PillowPixel(image.first, across[x], image.x_step, down[y], image.y_step)
               : PillowPixel(image.first, down[y], image.y_step, across[x], image.x_step);
  }

  TD_PORTABLE void Write(int32_t x, int32_t y, const Channels& pixel) const {
    Bits* to = out + (int64_t{y} * width + x) * pixel_step;
    to[0] = levels[pixel.value[bgr ? 2 : 0]];
    to[channel_step] = levels[256 + pixel.value[1]];
    to[2 * channel_step] = levels[512 + pixel.value[bgr ? 0 : 2]];
  }

  PixelView image;
  Fit fit;
  Method method;
  Taps across;
  Taps down;
  int32_t fill;
  bool bgr;
  const Bits* levels;  // For each channel of the result, what each of the 256 values becomes.
  Bits* out;
  int32_t width;
  int64_t pixel_step;
  int64_t channel_step;
};

// `images` is in the GPU's memory, and `size` is that of each one's result.
template <typename Bits>
absl::Status ResizeCuda(Context& context, const ResizedPixel<Bits>* images, int count, Size size);

}  // namespace tensord::kernels
