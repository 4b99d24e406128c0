#include "tensord/cli/canvas.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include <stb_truetype.h>

extern "C" const unsigned char tensord_font_begin[];

namespace tensord::cli {
namespace {

// The pixel at `position`, or the nearest from 0 to `last`. A NaN gives 0.
int Within(double position, int last) {
  return static_cast<int>(std::fmin(std::fmax(position, 0), std::max(last, 0)));
}

}  // namespace

void Canvas::Blend(int x, int y, formats::Rgb colour, double opacity) {
  if (x < 0 || y < 0 || x >= picture_.width || y >= picture_.height) return;
  formats::Rgb& pixel = picture_.pixels[int64_t{y} * picture_.width + x];
  for (int i = 0; i < 3; ++i) {
    pixel[i] = static_cast<uint8_t>(std::lround(std::lerp(pixel[i], colour[i], opacity)));
  }
}

void Canvas::Line(Spot from, Spot to, double width, formats::Rgb colour) {
  const double dx = to.x - from.x;
  const double dy = to.y - from.y;
  const double length_squared = std::max(dx * dx + dy * dy, 1e-9);
  const int last_x = Within(std::max(from.x, to.x) + width, picture_.width - 1);
  const int last_y = Within(std::max(from.y, to.y) + width, picture_.height - 1);
  for (int y = Within(std::min(from.y, to.y) - width, picture_.height); y <= last_y; ++y) {
    for (int x = Within(std::min(from.x, to.x) - width, picture_.width); x <= last_x; ++x) {
      const Spot offset = {x + 0.5 - from.x, y + 0.5 - from.y};
      const double along = std::clamp((offset.x * dx + offset.y * dy) / length_squared, 0.0, 1.0);
      const double cover =
          width / 2 + 0.5 - std::hypot(offset.x - along * dx, offset.y - along * dy);
      if (cover > 0) Blend(x, y, colour, std::min(cover, 1.0));
    }
  }
}

void Canvas::Label(Spot corner, const std::string& text, int height, formats::Rgb colour) {
  stbtt_fontinfo font;
  stbtt_InitFont(&font, tensord_font_begin, 0);
  const float scale = stbtt_ScaleForPixelHeight(&font, static_cast<float>(height));
  const auto scaled = [scale](int units) {
    return static_cast<int>(std::lround(scale * static_cast<float>(units)));
  };
  const auto advance = [&](char32_t letter) {
    int units = 0;
    stbtt_GetCodepointHMetrics(&font, static_cast<int>(letter), &units, nullptr);
    return scaled(units);
  };
  const std::u32string letters = std::filesystem::path(text).u32string();
  const int margin = height / 5;
  int width = 2 * margin;
  for (const char32_t letter : letters) width += advance(letter);
  int left = Within(corner.x, picture_.width - width);
  const int top = Within(corner.y - height, picture_.height - height);
  for (int i = 0; i < width * height; ++i) Blend(left + i % width, top + i / width, colour, 1);

  int ascent = 0;
  stbtt_GetFontVMetrics(&font, &ascent, nullptr, nullptr);
  left += margin;
  for (const char32_t letter : letters) {
    int columns = 0;
    int lines = 0;
    int x = 0;
    int y = 0;
    unsigned char* glyph = stbtt_GetCodepointBitmap(&font, scale, scale, static_cast<int>(letter),
                                                    &columns, &lines, &x, &y);
    for (int i = 0; i < columns * lines; ++i) {
      Blend(left + x + i % columns, top + scaled(ascent) + y + i / columns, {}, glyph[i] / 255.0);
    }
    stbtt_FreeBitmap(glyph, nullptr);
    left += advance(letter);
  }
}

}  // namespace tensord::cli
