#include "tensord/cli/draw.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/str_format.h>

#include "tensord/cli/canvas.h"
#include "tensord/client/detections.h"

namespace tensord::cli {
namespace {

// Light enough for black text.
constexpr formats::Rgb kPalette[] = {
    {255, 110, 90}, {70, 220, 120}, {90, 180, 255}, {255, 205, 50},  {225, 140, 255},
    {60, 225, 225}, {255, 160, 60}, {185, 230, 70}, {255, 140, 190}, {175, 170, 255}};

// The limbs between COCO's 17 keypoints.
constexpr std::pair<int, int> kLimbs[] = {{0, 1},   {0, 2},   {1, 3},   {2, 4},  {5, 6},  {5, 7},
                                          {7, 9},   {6, 8},   {8, 10},  {5, 11}, {6, 12}, {11, 12},
                                          {11, 13}, {13, 15}, {12, 14}, {14, 16}};

formats::Rgb ColourOf(const Detection& detection) {
  return kPalette[static_cast<uint32_t>(detection.track.value_or(detection.class_id)) %
                  std::size(kPalette)];
}

std::array<Spot, 4> Corners(const Detection& detection) {
  if (!detection.rotated_box) {
    const auto [x1, y1, x2, y2] = detection.box;
    return {{{x1, y1}, {x2, y1}, {x2, y2}, {x1, y2}}};
  }
  const auto [cx, cy, width, height, angle] = *detection.rotated_box;
  const Spot along = {std::cos(angle) * width / 2, std::sin(angle) * width / 2};
  const Spot across = {-std::sin(angle) * height / 2, std::cos(angle) * height / 2};
  return {{{cx - along.x - across.x, cy - along.y - across.y},
           {cx + along.x - across.x, cy + along.y - across.y},
           {cx + along.x + across.x, cy + along.y + across.y},
           {cx - along.x + across.x, cy - along.y + across.y}}};
}

void DrawKeypoints(const Detection& detection, double stroke, Canvas& canvas) {
  const auto& points = detection.keypoints;
  const auto visible = [&](size_t i) { return points[i][2] >= 0.5F; };
  const auto spot = [&](size_t i) { return Spot{points[i][0], points[i][1]}; };
  for (const auto& [from, to] : kLimbs) {
    if (points.size() == 17 && visible(from) && visible(to)) {
      canvas.Line(spot(from), spot(to), stroke, kPalette[5]);
    }
  }
  for (size_t i = 0; i < points.size(); ++i) {
    if (visible(i)) canvas.Line(spot(i), spot(i), 2.5 * stroke, kPalette[3]);
  }
}

}  // namespace

void DrawDetections(const v1::Detections& detections, const formats::Labels& labels,
                    formats::Picture& picture) {
  Canvas canvas(picture);
  const double stroke = std::max(2.0, (picture.width + picture.height) / 700.0);
  std::vector<Detection> all = Unpack(detections);
  for (int i = 0; detections.has_masks() && i < std::ssize(all); ++i) {
    const Mask mask(detections.masks(), i, picture.width, picture.height);
    for (int y = 0; y < picture.height; ++y) {
      for (int x = 0; x < picture.width; ++x) {
        if (mask.Covers(x, y)) canvas.Blend(x, y, ColourOf(all[i]), 0.45);
      }
    }
  }
  // The best is drawn last, on top.
  std::reverse(all.begin(), all.end());
  for (const Detection& detection : all) {
    const std::array<Spot, 4> corners = Corners(detection);
    for (int i = 0; i < 4; ++i)
      canvas.Line(corners[i], corners[(i + 1) % 4], stroke, ColourOf(detection));
    DrawKeypoints(detection, stroke, canvas);
    const Spot top =
        *std::min_element(corners.begin(), corners.end(), [](Spot a, Spot b) { return a.y < b.y; });
    canvas.Label({top.x - stroke / 2, top.y},
                 absl::StrFormat("%s%s %.2f",
                                 detection.track ? absl::StrCat("#", *detection.track, " ") : "",
                                 labels.Of(detection.class_id), detection.score),
                 static_cast<int>(8 * stroke), ColourOf(detection));
  }
}

}  // namespace tensord::cli
