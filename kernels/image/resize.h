// From an image to a network's input, with the same values as OpenCV or Pillow gives.
#pragma once

#include <array>
#include <span>

#include "tensord/core/tensor.h"
#include "tensord/kernels/boxes/image_map.h"
#include "tensord/kernels/context.h"

namespace tensord::kernels {

// RGB pixels of a byte a channel, in the context's memory.
struct PixelView {
  static PixelView Dense(const uint8_t* data, Size size) {
    return {data, size, 3, int64_t{3} * size.width};
  }

  // The same pixels, turned as an EXIF orientation from 1 to 8 says.
  PixelView Upright(int orientation) const;
  PixelView Part(int32_t x, int32_t y, Size part) const { return {At(x, y), part, x_step, y_step}; }

  TD_PORTABLE const uint8_t* At(int64_t x, int64_t y) const {
    return first + x * x_step + y * y_step;
  }

  const uint8_t* first = nullptr;
  Size size;
  int64_t x_step = 0;
  int64_t y_step = 0;
};

// Where a resized image lies in the network's input.
struct Fit {
  Size size;
  int32_t left = 0;
  int32_t top = 0;
};

// MakeImageMaps() gives the inverse mapping for the same resize and sizes.
absl::StatusOr<Fit> FitImage(Resize resize, Size input, Size image);

enum class Filter { kOpenCvLinear, kPillowBilinear, kOpenCvNearest, kPillowNearest };

struct InputFormat {
  int64_t image_bytes() const { return BytesOf(dtype, int64_t{3} * size.width * size.height); }

  Size size;
  Filter filter = Filter::kOpenCvLinear;
  uint8_t fill = 0;
  bool bgr = false;
  // By the channels of the result.
  std::array<double, 3> mean = {0, 0, 0};
  std::array<double, 3> deviation = {1, 1, 1};
  bool channels_last = false;
  DType dtype = DType::kF32;  // Of 1, 2 or 4 bytes.
};

struct FittedImage {
  PixelView pixels;
  Fit fit;
};

// Writes the images to `out`, one after the other.
absl::Status ResizeImages(Context& context, std::span<const FittedImage> images,
                          const InputFormat& format, void* out);

}  // namespace tensord::kernels
