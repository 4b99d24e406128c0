#include "tensord/kernels/boxes/image_map.h"

#include <algorithm>

#include "tensord/kernels/arguments.h"

namespace tensord::kernels {
namespace {

absl::Status Check(const Geometry& geometry, int64_t images) {
  const auto sizes = static_cast<int64_t>(geometry.image_sizes.size());
  if (sizes > 1 && sizes != images) {
    return Invalid("image_size: expected one size, or one for each of the ", images,
                   " images, got ", sizes);
  }
  for (const Size size : geometry.image_sizes) TD_RETURN_IF_ERROR(CheckSize("image_size", size));
  if (geometry.input_size) TD_RETURN_IF_ERROR(CheckSize("input_size", *geometry.input_size));
  if (geometry.scale) TD_RETURN_IF_ERROR(CheckPositive("scale", *geometry.scale));
  if (geometry.scale_y) {
    if (!geometry.scale) return Invalid("scale_y: expected a scale with it, got none");
    TD_RETURN_IF_ERROR(CheckPositive("scale_y", *geometry.scale_y));
  }
  if (geometry.pad) {
    TD_RETURN_IF_ERROR(CheckFinite("pad", geometry.pad->x));
    TD_RETURN_IF_ERROR(CheckFinite("pad", geometry.pad->y));
  }
  TD_RETURN_IF_ERROR(CheckFinite("shift", geometry.shift.x));
  TD_RETURN_IF_ERROR(CheckFinite("shift", geometry.shift.y));
  if (geometry.resize == Resize::kShortSide && geometry.input_size && !geometry.scale) {
    for (const Size size : geometry.image_sizes) {
      const Size resized = ShortSideSize(size);
      if (resized.width <= geometry.input_size->width &&
          resized.height <= geometry.input_size->height)
        continue;
      return Invalid("input_size: expected room for ", SizeText(resized),
                     ", which is what short-side makes of ", SizeText(size), ", got ",
                     SizeText(*geometry.input_size), "; give --resize or --scale");
    }
  }
  if (geometry.in_fractions() && (geometry.scale || geometry.pad) && !geometry.input_size) {
    return Invalid("input_size: expected a size, since scale and pad are in input pixels and the ",
                   "boxes are fractions, got none");
  }
  return absl::OkStatus();
}

double CentringPad(Resize resize, double input, double scaled) {
  if (resize == Resize::kExactLetterbox) return (input - scaled) / 2;
  return std::nearbyint((input - std::nearbyint(scaled)) / 2 - 0.1);
}

// Input pixels per source pixel, across and down.
std::pair<double, double> ScalesOf(Resize resize, Size input, Size image) {
  const double width = image.width;
  const double height = image.height;
  const double fitting = std::min(input.width / width, input.height / height);
  switch (resize) {
    case Resize::kStretch:
    case Resize::kFractions:
      return {input.width / width, input.height / height};
    case Resize::kLetterboxPerAxis:
      return {std::max(std::nearbyint(width * fitting), 1.0) / width,
              std::max(std::nearbyint(height * fitting), 1.0) / height};
    case Resize::kTopLeftTruncated: {
      const bool tall = height / width > 1.0 * input.height / input.width;
      const double scale =
          (tall ? input.height : std::max(std::floor(input.width * (height / width)), 1.0)) /
          height;
      return {scale, scale};
    }
    case Resize::kShortSide:
      return {ShortSideSize(image).width / width, ShortSideSize(image).height / height};
    default:
      return {fitting, fitting};
  }
}

// The network's input size. If none is given, it is the image's size, with two exceptions:
// short-side resizing implies a size, and a padded input with fractional boxes is square.
Size InputOf(const Geometry& geometry, Size image) {
  if (geometry.input_size) return *geometry.input_size;
  if (geometry.resize == Resize::kShortSide) return ShortSideSize(image);
  if (!geometry.fractions || geometry.resize == Resize::kStretch ||
      geometry.resize == Resize::kFractions)
    return image;
  const int32_t side = std::max(image.width, image.height);
  return {side, side};
}

ImageMap MapFor(const Geometry& geometry, std::optional<Size> image) {
  const Size input = InputOf(geometry, image.value_or(Size{1, 1}));
  const double input_width = input.width;
  const double input_height = input.height;
  const bool letterbox = geometry.resize == Resize::kLetterbox ||
                         geometry.resize == Resize::kExactLetterbox ||
                         geometry.resize == Resize::kLetterboxPerAxis;
  double scale_x = 1;
  double scale_y = 1;
  if (geometry.scale) {
    scale_x = *geometry.scale;
    scale_y = geometry.scale_y.value_or(*geometry.scale);
  } else if (image) {
    std::tie(scale_x, scale_y) = ScalesOf(geometry.resize, input, *image);
  }
  double pad_x = 0;
  double pad_y = 0;
  if (geometry.pad) {
    pad_x = geometry.pad->x;
    pad_y = geometry.pad->y;
  } else if (image && letterbox) {
    pad_x = CentringPad(geometry.resize, input_width, image->width * scale_x);
    pad_y = CentringPad(geometry.resize, input_height, image->height * scale_y);
  }
  if (geometry.in_fractions() && (image || geometry.scale || geometry.pad)) {
    scale_x /= input_width;
    pad_x /= input_width;
    scale_y /= input_height;
    pad_y /= input_height;
  }
  ImageMap map = {.pad = {static_cast<float>(pad_x), static_cast<float>(pad_y)},
                  .scale = {static_cast<float>(scale_x), static_cast<float>(scale_y)},
                  .shift = geometry.shift};
  if (image && geometry.clip) {
    const int inset = geometry.clip_to_last_pixel ? 1 : 0;
    map.low = 0;
    map.high = {static_cast<float>(image->width - inset),
                static_cast<float>(image->height - inset)};
  }
  return map;
}

}  // namespace

Size ShortSideSize(Size image) {
  const auto [shorter, longer] = std::minmax(image.width, image.height);
  const double scale = std::min(800.0 / std::max(shorter, 1), 1333.0 / std::max(longer, 1));
  const auto scaled = [&](int32_t side) {
    return static_cast<int32_t>(std::max(side * scale, 1.0));
  };
  return {scaled(image.width), scaled(image.height)};
}

std::string SizeText(Size size) { return absl::StrCat(size.width, "x", size.height); }

absl::Status CheckSize(const char* name, Size size) {
  if (size.width > 0 && size.height > 0) return absl::OkStatus();
  return Invalid(name, ": expected a width and height above 0, got ", SizeText(size));
}

absl::StatusOr<std::vector<ImageMap>> MakeImageMaps(const Geometry& geometry, int64_t images) {
  TD_RETURN_IF_ERROR(Check(geometry, images));
  const std::vector<Size>& sizes = geometry.image_sizes;
  if (sizes.empty()) return std::vector{MapFor(geometry, std::nullopt)};
  if (std::all_of(sizes.begin(), sizes.end(), [&](Size size) { return size == sizes[0]; })) {
    return std::vector{MapFor(geometry, sizes[0])};
  }
  std::vector<ImageMap> maps;
  maps.reserve(sizes.size());
  for (const Size size : sizes) maps.push_back(MapFor(geometry, size));
  return maps;
}

}  // namespace tensord::kernels
