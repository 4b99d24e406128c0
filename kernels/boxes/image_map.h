// The way back from a network's coordinates to the pixels of the source image.
#pragma once

#include <optional>
#include <vector>

#include "tensord/core/status.h"
#include "tensord/kernels/boxes/box.h"

namespace tensord::kernels {

struct Size {
  int32_t width = 0;
  int32_t height = 0;

  bool operator==(const Size&) const = default;
};

struct Point {
  float x = 0;
  float y = 0;
};

// x becomes Clamp((x - pad.x) / scale.x + shift.x, low, high.x), and y likewise.
struct ImageMap {
  Point pad;
  Point scale = {1, 1};
  Point shift;
  Point high = {kInfinity, kInfinity};
  float low = -kInfinity;

  TD_PORTABLE Point Unclipped(Point p) const {
    return {(p.x - pad.x) / scale.x + shift.x, (p.y - pad.y) / scale.y + shift.y};
  }

  TD_PORTABLE Point operator()(Point point) const {
    const Point p = Unclipped(point);
    return {Clamp(p.x, low, high.x), Clamp(p.y, low, high.y)};
  }

  TD_PORTABLE Box operator()(const Box& box) const {
    const Point first = (*this)(Point{box.x1, box.y1});
    const Point second = (*this)(Point{box.x2, box.y2});
    return {first.x, first.y, second.x, second.y};
  }
};

// How a model's own code fits an image to the network's input.
enum class Resize {
  kLetterbox,       // Centred, with the padding rounded to whole pixels.
  kExactLetterbox,  // Centred, with the padding not rounded.
  kStretch,
  kFractions,         // Stretched, with coordinates as fractions of the input.
  kLetterboxPerAxis,  // As kLetterbox, and each axis has the scale of its rounded length.
  kTopLeft,           // Padded at the right and the bottom.
  kTopLeftTruncated,  // The same, with the scale of the height once that is rounded down.
  kShortSide,         // To ShortSideSize(), and padded at the right and the bottom.
};

struct Geometry {
  Resize resize = Resize::kStretch;
  std::optional<Size> input_size;
  std::vector<Size> image_sizes;  // None, one for all images, or one each.
  std::optional<float> scale;     // These two replace what the sizes imply.
  std::optional<Point> pad;
  Point shift;
  bool clip = false;                // Has no effect without image sizes.
  bool clip_to_last_pixel = false;  // The upper limit is size - 1.
  bool fractions = false;           // Coordinates are fractions of the input, whatever the resize.
  std::optional<float> scale_y;     // With `scale`, which is then for x alone.

  bool in_fractions() const { return fractions || resize == Resize::kFractions; }
};

// The short side becomes 800, unless the long side would then exceed 1333.
Size ShortSideSize(Size image);

// Such as 640x480.
std::string SizeText(Size size);

absl::Status CheckSize(const char* name, Size size);

// One map if all images share it, and otherwise one each.
absl::StatusOr<std::vector<ImageMap>> MakeImageMaps(const Geometry& geometry, int64_t images);

}  // namespace tensord::kernels
