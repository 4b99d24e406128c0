// Where suppression writes what it kept.
#pragma once

#include "tensord/kernels/boxes/image_map.h"
#include "tensord/kernels/context.h"
#include "tensord/kernels/suppress/rule.h"

namespace tensord::kernels {

// Rows are best first. Past an image's count, indices and classes are -1 and all else is 0.
struct Selection {
  // [images, max_detections]. Any of these five may be null.
  int32_t* indices = nullptr;
  float* scores = nullptr;
  int32_t* classes = nullptr;
  Box* boxes = nullptr;
  float* rotated = nullptr;  // Five values a row: cx, cy, w, h, angle.
  // [images]
  int32_t* counts = nullptr;
  int32_t* invalid = nullptr;
  uint8_t* truncated = nullptr;
};

struct SelectionWriter {
  Selection out;
  int32_t rows = 0;
  Lookup<ImageMap> maps;
  ImageNote* notes = nullptr;

  TD_PORTABLE void Row(const Candidates& candidates, int image, int32_t row, Key key,
                       const Box& box) const {
    const int64_t at = int64_t{image} * rows + row;
    if (out.indices != nullptr) out.indices[at] = candidates.AnchorOf(key);
    if (out.scores != nullptr) out.scores[at] = KeyScore(key);
    if (out.classes != nullptr) out.classes[at] = candidates.ClassOf(image, key);
    if (!candidates.rotated) {
      if (out.boxes != nullptr) out.boxes[at] = maps[image](box);
      return;
    }
    const RotatedBox turned = candidates.rotated_boxes[candidates.SlotOf(image, key)];
    const ImageMap map = maps[image];
    if (out.boxes != nullptr) out.boxes[at] = map(Enclosing(turned));
    if (out.rotated == nullptr) return;
    const Point centre = map.Unclipped({turned.cx, turned.cy});
    float* values = out.rotated + at * 5;
    values[0] = centre.x;
    values[1] = centre.y;
    values[2] = turned.width / map.scale.x;
    values[3] = turned.height / map.scale.y;
    values[4] = turned.angle;
  }

  TD_PORTABLE void Padding(int image, int32_t row) const {
    const int64_t at = int64_t{image} * rows + row;
    if (out.indices != nullptr) out.indices[at] = -1;
    if (out.scores != nullptr) out.scores[at] = 0;
    if (out.classes != nullptr) out.classes[at] = -1;
    if (out.boxes != nullptr) out.boxes[at] = {};
    if (out.rotated == nullptr) return;
    for (int i = 0; i < 5; ++i) out.rotated[at * 5 + i] = 0;
  }

  // Writes an image's counts and flags. `survivors` may exceed `rows`. `class_capped` says that the
  // cap per class removed a box.
  TD_PORTABLE void Summary(const Rule& rule, int image, const Tally& tally, int32_t survivors,
                           bool class_capped) const {
    out.counts[image] = Min(survivors, rows);
    out.invalid[image] = static_cast<int32_t>(tally.invalid);
    const bool candidates_capped =
        tally.candidates > static_cast<uint32_t>(rule.max_candidates) || tally.capped > 0;
    out.truncated[image] = survivors > rows || class_capped || candidates_capped ? 1 : 0;
    if (notes != nullptr)
      notes[image] = {(tally.highest_score & ~ImageNote::kOddityBits) | tally.oddities, survivors};
  }
};

}  // namespace tensord::kernels
