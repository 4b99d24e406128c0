#include "tensord/kernels/image/resize.h"

#include <cmath>

#include "tensord/kernels/elements/convert.h"
#include "tensord/kernels/for_each.h"
#include "tensord/kernels/image/resized_pixel.h"

namespace tensord::kernels {
namespace {

// The table of a Taps, on the host. The order of the floating-point operations below is that of the
// library, since a last bit can move a weight.
struct TapTable {
  std::vector<int32_t> rows;
  int64_t row_length = 4;
};

TapTable OpenCvLinearTaps(int32_t from, int32_t to, bool across) {
  constexpr float kOne = 1 << Taps::kOpenCvBits;
  const double scale = 1 / (static_cast<double>(to) / from);
  TapTable table;
  for (int32_t i = 0; i < to; ++i) {
    const auto place = static_cast<float>((i + 0.5) * scale - 0.5);
    const auto before = static_cast<int32_t>(std::floor(place));
    const bool at_edge = before < 0 || before >= from - 1;
    const float fraction = across && at_edge ? 0 : place - std::floor(place);
    table.rows.insert(table.rows.end(), {Clamp(before, 0, from - 1), Clamp(before + 1, 0, from - 1),
                                         static_cast<int32_t>(std::lrint((1 - fraction) * kOne)),
                                         static_cast<int32_t>(std::lrint(fraction * kOne))});
  }
  return table;
}

// In OpenCV's form, with all the weight on one pixel.
TapTable NearestTaps(int32_t from, int32_t to, Filter filter) {
  const double opencv_scale = 1 / (static_cast<double>(to) / from);
  const double pillow_step = static_cast<double>(from) / to;
  double pillow_place = pillow_step / 2;
  TapTable table;
  for (int32_t i = 0; i < to; ++i) {
    const double place = filter == Filter::kOpenCvNearest ? i * opencv_scale : pillow_place;
    const int32_t nearest = Min(static_cast<int32_t>(place), from - 1);
    table.rows.insert(table.rows.end(), {nearest, nearest, 1 << Taps::kOpenCvBits, 0});
    pillow_place += pillow_step;
  }
  return table;
}

TapTable PillowBilinearTaps(int32_t from, int32_t to) {
  const double scale = static_cast<double>(from) / to;
  const double reach = std::max(scale, 1.0);
  const auto rounded = [](double value) { return static_cast<int64_t>(std::trunc(value + 0.5)); };
  TapTable table = {.row_length = 2 + 2 * static_cast<int64_t>(std::ceil(reach)) + 1};
  table.rows.resize(table.row_length * to);
  for (int32_t i = 0; i < to; ++i) {
    const double centre = (i + 0.5) * scale;
    const auto begin = static_cast<int32_t>(Max<int64_t>(rounded(centre - reach), 0));
    const auto end = static_cast<int32_t>(Min<int64_t>(rounded(centre + reach), from));
    const auto weight = [&](int32_t x) {
      return std::max(0.0, 1 - std::abs((x - centre + 0.5) * (1 / reach)));
    };
    double total = 0;
    for (int32_t x = begin; x < end; ++x) total += weight(x);
    int32_t* row = &table.rows[i * table.row_length];
    *row++ = begin;
    *row++ = end - begin;
    for (int32_t x = begin; x < end; ++x) {
      *row++ = static_cast<int32_t>(rounded(weight(x) / total * (1 << Taps::kPillowBits)));
    }
  }
  return table;
}

TapTable TapsOf(Filter filter, int32_t from, int32_t to, bool across) {
  if (filter == Filter::kOpenCvLinear) return OpenCvLinearTaps(from, to, across);
  if (filter == Filter::kPillowBilinear) return PillowBilinearTaps(from, to);
  return NearestTaps(from, to, filter);
}

bool PillowGoesDownFirst(Size from, Size to) {
  return from.height - to.height > Max<int64_t>(0, int64_t{2} * (from.width - to.width));
}

template <typename Bits>
std::vector<Bits> LevelsOf(const InputFormat& format) {
  std::vector<Bits> levels(size_t{3} * 256);
  for (int i = 0; i < std::ssize(levels); ++i) {
    const int channel = i / 256;
    Elements{levels.data(), format.dtype}.Store(
        i, (i % 256 - format.mean[channel]) / format.deviation[channel]);
  }
  return levels;
}

// Nothing that the loops write can be this copy of `body`, so its fields stay in registers.
template <typename Body>
void WriteLine(const Body body, int32_t y) {  // NOLINT(performance-unnecessary-value-param)
  const Fit& fit = body.fit;
  const bool has_image = y >= fit.top && y < fit.top + fit.size.height;
  const int32_t end = fit.left + (has_image ? fit.size.width : 0);
  const Channels padding = body.Read(-1, -1);
  for (int32_t x = 0; x < fit.left; ++x) body.Write(x, y, padding);
  for (int32_t x = end; x < body.width; ++x) body.Write(x, y, padding);
  if (has_image && body.method == Body::kOpenCv) {
    const std::array down = {body.down[y - fit.top][0], body.down[y - fit.top][1],
                             body.down[y - fit.top][2], body.down[y - fit.top][3]};
    for (int32_t x = fit.left; x < end; ++x) {
      body.Write(x, y, OpenCvPixel(body.image, body.across[x - fit.left], down.data()));
    }
    return;
  }
  for (int32_t x = fit.left; x < end; ++x) body.Write(x, y, body.Read(x - fit.left, y - fit.top));
}

template <typename Bits>
absl::Status ResizeAs(Context& context, const PixelView& image, const Fit& fit,
                      const InputFormat& format, void* out) {
  using Body = ResizedPixel<Bits>;
  const TapTable across = TapsOf(format.filter, image.size.width, fit.size.width, true);
  const TapTable down = TapsOf(format.filter, image.size.height, fit.size.height, false);
  const std::vector<Bits> levels = LevelsOf<Bits>(format);
  int32_t* across_copy = nullptr;
  int32_t* down_copy = nullptr;
  Bits* levels_copy = nullptr;
  Scratch scratch;
  TD_RETURN_IF_ERROR(scratch.Add(across_copy, std::ssize(across.rows))
                         .Add(down_copy, std::ssize(down.rows))
                         .Add(levels_copy, std::ssize(levels))
                         .Allocate(context));
  const auto upload = [&](auto* to, const auto& values) {
    return context.Upload(to, values.data(), std::span(values).size_bytes());
  };
  TD_RETURN_IF_ERROR(upload(across_copy, across.rows));
  TD_RETURN_IF_ERROR(upload(down_copy, down.rows));
  TD_RETURN_IF_ERROR(upload(levels_copy, levels));

  const auto [width, height] = format.size;
  const int64_t pixels = int64_t{width} * height;
  const auto pillow =
      PillowGoesDownFirst(image.size, fit.size) ? Body::kPillowDownFirst : Body::kPillowAcrossFirst;
  const Body body = {.image = image,
                     .fit = fit,
                     .method = format.filter == Filter::kPillowBilinear ? pillow : Body::kOpenCv,
                     .across = {across_copy, across.row_length},
                     .down = {down_copy, down.row_length},
                     .fill = format.fill,
                     .bgr = format.bgr,
                     .levels = levels_copy,
                     .out = static_cast<Bits*>(out),
                     .width = width,
                     .pixel_step = format.channels_last ? 3 : 1,
                     .channel_step = format.channels_last ? 1 : pixels};
  const int64_t cost = across.row_length * down.row_length;
  if (context.backend() == Backend::kCuda) return ForEach(context, pixels, body, cost);
  return ParallelTasks(context, height, cost * width,
                       [&body](int64_t y) { WriteLine(body, static_cast<int32_t>(y)); });
}

int32_t WholePixels(double length, int32_t most) {
  return static_cast<int32_t>(Clamp<double>(length, 1, most));
}

}  // namespace

PixelView PixelView::Upright(int orientation) const {
  PixelView view = *this;
  if (orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8) {
    view = {view.At(size.width - 1, 0), size, -x_step, y_step};
  }
  if (orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7) {
    view = {view.At(0, size.height - 1), size, view.x_step, -y_step};
  }
  if (orientation < 5) return view;
  return {view.first, {size.height, size.width}, view.y_step, view.x_step};
}

absl::StatusOr<Fit> FitImage(Resize resize, Size input, Size image) {
  const double width = image.width;
  const double height = image.height;
  const double scale = std::min(input.width / width, input.height / height);
  const auto sized = [&](double across, double down) {
    return Size{WholePixels(across, input.width), WholePixels(down, input.height)};
  };
  switch (resize) {
    case Resize::kStretch:
    case Resize::kFractions:
      return Fit{input};
    case Resize::kLetterbox:
    case Resize::kLetterboxPerAxis: {
      const Size size = sized(std::nearbyint(width * scale), std::nearbyint(height * scale));
      return Fit{size, (input.width - size.width) / 2, (input.height - size.height) / 2};
    }
    case Resize::kTopLeft:
      return Fit{sized(width * scale, height * scale)};
    case Resize::kTopLeftTruncated:
      return Fit{height / width > 1.0 * input.height / input.width
                     ? sized(input.height / (height / width), input.height)
                     : sized(input.width, input.width * (height / width))};
    case Resize::kShortSide: {
      const Size size = ShortSideSize(image);
      if (size.width <= input.width && size.height <= input.height) return Fit{size};
      return Invalid("size: expected room for ", SizeText(size),
                     ", which is what short-side makes of ", SizeText(image), ", got ",
                     SizeText(input));
    }
    case Resize::kExactLetterbox:
      break;
  }
  return Invalid("resize: expected one that pads with whole pixels, got letterbox-exact");
}

absl::Status ResizeImage(Context& context, const PixelView& image, const Fit& fit,
                         const InputFormat& format, void* out) {
  const int bytes = BlockBytes(format.dtype);
  if (bytes == 1) return ResizeAs<uint8_t>(context, image, fit, format, out);
  if (bytes == 2) return ResizeAs<uint16_t>(context, image, fit, format, out);
  return ResizeAs<uint32_t>(context, image, fit, format, out);
}

}  // namespace tensord::kernels
