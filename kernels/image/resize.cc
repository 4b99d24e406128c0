#include "tensord/kernels/image/resize.h"

#include <cmath>
#include <cstring>
#include <map>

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

// `body` is passed by value so that no store can alias it, which keeps its fields in registers.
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

// The tables of a group of images, which those of equal sizes share.
class TapTables {
 public:
  struct Place {
    Taps In(const int32_t* rows) const { return {rows + start, row_length}; }

    int64_t start;
    int64_t row_length;
  };

  explicit TapTables(Filter filter) : filter_(filter) {}

  Place Of(int32_t from, int32_t to, bool across) {
    const auto [entry, is_new] = places_.try_emplace({from, to, across});
    if (!is_new) return entry->second;
    const TapTable table = TapsOf(filter_, from, to, across);
    entry->second = {std::ssize(rows_), table.row_length};
    rows_.insert(rows_.end(), table.rows.begin(), table.rows.end());
    return entry->second;
  }

  const std::vector<int32_t>& rows() const { return rows_; }

 private:
  const Filter filter_;
  std::map<std::tuple<int32_t, int32_t, bool>, Place> places_;
  std::vector<int32_t> rows_;
};

// On a GPU this takes one upload and one launch.
template <typename Bits>
absl::Status ResizeAs(Context& context, std::span<const FittedImage> images,
                      const InputFormat& format, char* out) {
  using Body = ResizedPixel<Bits>;
  TapTables tables(format.filter);
  std::vector<std::array<TapTables::Place, 2>> places;
  for (const auto& [image, fit] : images) {
    places.push_back({tables.Of(image.size.width, fit.size.width, true),
                      tables.Of(image.size.height, fit.size.height, false)});
  }
  const std::vector<Bits> levels = LevelsOf<Bits>(format);
  const size_t levels_at = images.size() * sizeof(Body);
  const size_t rows_at = levels_at + std::span(levels).size_bytes();
  std::string packed(rows_at + std::span(tables.rows()).size_bytes(), '\0');
  TD_ASSIGN_OR_RETURN(const Buffer buffer, context.Allocate(std::ssize(packed)));
  const char* const copy = static_cast<const char*>(buffer.get());
  const auto* rows = reinterpret_cast<const int32_t*>(copy + rows_at);

  const auto [width, height] = format.size;
  std::vector<Body> bodies;
  for (const auto& [image, fit] : images) {
    const auto pillow = PillowGoesDownFirst(image.size, fit.size) ? Body::kPillowDownFirst
                                                                  : Body::kPillowAcrossFirst;
    const auto& [across, down] = places[bodies.size()];
    bodies.push_back({.image = image,
                      .fit = fit,
                      .method = format.filter == Filter::kPillowBilinear ? pillow : Body::kOpenCv,
                      .across = across.In(rows),
                      .down = down.In(rows),
                      .fill = format.fill,
                      .bgr = format.bgr,
                      .levels = reinterpret_cast<const Bits*>(copy + levels_at),
                      .out = reinterpret_cast<Bits*>(out),
                      .width = width,
                      .pixel_step = format.channels_last ? 3 : 1,
                      .channel_step = format.channels_last ? 1 : int64_t{width} * height});
    out += format.image_bytes();
  }
  std::memcpy(packed.data(), bodies.data(), levels_at);
  std::memcpy(&packed[levels_at], levels.data(), rows_at - levels_at);
  std::memcpy(&packed[rows_at], tables.rows().data(), packed.size() - rows_at);
  TD_RETURN_IF_ERROR(context.Upload(buffer.get(), packed.data(), std::ssize(packed)));

  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) {
      return ResizeCuda(context, reinterpret_cast<const Body*>(copy), std::ssize(images),
                        format.size);
    }
  }
  for (const Body& body : bodies) {
    TD_RETURN_IF_ERROR(context.CheckInterrupt());
    TD_RETURN_IF_ERROR(
        ParallelTasks(context, height, body.across.row_length * body.down.row_length * width,
                      [&body](int64_t y) { WriteLine(body, static_cast<int32_t>(y)); }));
  }
  return absl::OkStatus();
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

absl::Status ResizeImages(Context& context, std::span<const FittedImage> images,
                          const InputFormat& format, void* out) {
  constexpr size_t kMostAtOnce = 32;
  const int bytes = BlockBytes(format.dtype);
  const auto resize =
      bytes == 1 ? ResizeAs<uint8_t> : (bytes == 2 ? ResizeAs<uint16_t> : ResizeAs<uint32_t>);
  for (size_t first = 0; first < images.size(); first += kMostAtOnce) {
    if (first > 0) TD_RETURN_IF_ERROR(context.FinishPhase());
    TD_RETURN_IF_ERROR(resize(context,
                              images.subspan(first, std::min(images.size() - first, kMostAtOnce)),
                              format, static_cast<char*>(out) + first * format.image_bytes()));
  }
  return absl::OkStatus();
}

}  // namespace tensord::kernels
