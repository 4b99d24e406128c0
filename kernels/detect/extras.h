// What is gathered for each detection after suppression: its tile, keypoints and mask.
#pragma once

#include "tensord/kernels/detect/described_head.h"
#include "tensord/kernels/detect/mismatch.h"
#include "tensord/kernels/suppress/selection.h"

namespace tensord::kernels {

// Turns the rows that were kept across tiles back into a tile and an anchor. One call per row.
struct LocateInTiles {
  Selection per_tile;
  // Its indices refer to the rows of all tiles until they are replaced by anchors.
  Selection whole;
  int32_t* tiles;
  int32_t tile_count;
  int32_t rows_per_tile;
  int32_t rows;

  TD_PORTABLE void operator()(int64_t row) const {
    for (int32_t tile = 0; row == 0 && tile < tile_count; ++tile) {
      whole.invalid[0] += per_tile.invalid[tile];
      whole.truncated[0] |= per_tile.truncated[tile];
    }
    if (row >= rows) return;
    const int32_t index = whole.indices[row];
    tiles[row] = index < 0 ? -1 : index / rows_per_tile;
    if (index >= 0) whole.indices[row] = per_tile.indices[index];
  }
};

// Keypoints and masks may have fewer rows an image than the selection does.
struct ExtraRows {
  TD_PORTABLE int ImageOf(int64_t row) const { return static_cast<int>(row / rows); }
  TD_PORTABLE int32_t AnchorOf(int64_t row) const {
    return anchors[row / rows * selected_rows + row % rows];
  }

  const int32_t* anchors;  // [images, selected_rows]
  int32_t selected_rows;
  int32_t rows;
};

// A keypoint in the network's input.
struct Keypoint {
  Point point;
  float visibility = 0;
};

// Reads the keypoints of any head. `first` is the index of a keypoint's first value, and it has
// `values` of them. With two, its visibility is 1.
struct CodedKeypoints {
  TD_PORTABLE Keypoint Read(int image, int32_t anchor, int32_t first, int32_t values) const {
    const Spot spot = head.Locate(image, anchor);
    float stored[3];
    head.Values(spot, kExtrasSlot, first, first + values - 1, stored);
    const float visibility = head.activation == Activation::kNone ? stored[2] : Sigmoid(stored[2]);
    return {head.DecodeKeypoint(spot, {stored[0], stored[1]}), values == 2 ? 1 : visibility};
  }

  DescribedHead head;
};

// The same for one tensor of keypoints that need no decoding. A whole description would lengthen
// the kernel by about two microseconds.
struct PlainKeypoints {
  static bool Suits(const DescribedHead& head) {
    return head.level_count == 1 && head.levels[0].stacked == 1 && head.coding < BoxCoding::kLtrb &&
           head.activation == Activation::kNone;
  }

  TD_PORTABLE Keypoint Read(int image, int32_t anchor, int32_t first, int32_t values) const {
    const int64_t start = Spot{.image = image, .item = anchor, .shape = 0}.In(field);
    float stored[3];
    field.Read(
        [&](int i) { return start + int64_t{first + Min(i, values - 1)} * field.value_stride; },
        stored);
    return {{stored[0], stored[1]}, values == 2 ? 1 : stored[2]};
  }

  Field field;
};

// One call per keypoint of every row.
template <typename Source>
struct GatherKeypoints {
  // No visibility is this high, even as a logit.
  static constexpr float kMostVisibility = 16;

  Source source;
  int32_t per_row;
  int32_t values;  // Of a keypoint.
  ImageNote* notes;
  Lookup<ImageMap> maps;
  ExtraRows rows;
  const int32_t* tiles;  // Null without tiles, as is `offsets`.
  const void* offsets;
  DType offset_type;
  float* keypoints;

  TD_PORTABLE void operator()(int64_t i) const {
    const int64_t row = i / per_row;
    const auto first = static_cast<int32_t>(i % per_row * values);
    const int32_t anchor = rows.AnchorOf(row);
    Point point;
    float visibility = 0;
    if (anchor >= 0) {
      const int image = tiles != nullptr ? tiles[row] : rows.ImageOf(row);
      const Keypoint found = source.Read(image, anchor, first, values);
      point = maps[image](found.point);
      visibility = found.visibility;
      if (visibility > kMostVisibility) NoteBadVisibility(notes[image]);
      if (tiles != nullptr) {
        point.x += static_cast<float>(NumberAt(offsets, offset_type, int64_t{2} * image));
        point.y += static_cast<float>(NumberAt(offsets, offset_type, int64_t{2} * image + 1));
      }
    }
    keypoints[3 * i] = point.x;
    keypoints[3 * i + 1] = point.y;
    keypoints[3 * i + 2] = visibility;
  }

  TD_PORTABLE static void NoteBadVisibility(ImageNote& note) {
#ifdef __CUDA_ARCH__
    // Mapped host memory does not support GPU atomics, but all racing threads write the same value.
    note.findings |= kBadVisibility;
#else
    std::atomic_ref(note.findings).fetch_or(kBadVisibility);
#endif
  }
};

// What the masks are made from, gathered once so that the pixels' threads read it contiguously.
struct MaskParts {
  int32_t rows;
  int32_t coefficient_count;
  Size size;            // Of a mask, which covers the network's whole input.
  float* coefficients;  // [images * rows, coefficient_count]
  Box* crops;           // In mask pixels; empty for padding.
};

// One call per coefficient of every row.
struct GatherMaskParts {
  DescribedHead head;
  ExtraRows rows;
  Point mask_per_input;
  MaskParts parts;

  TD_PORTABLE void operator()(int64_t i) const {
    const int64_t row = i / parts.coefficient_count;
    const auto coefficient = static_cast<int32_t>(i % parts.coefficient_count);
    const int image = rows.ImageOf(row);
    const int32_t anchor = rows.AnchorOf(row);
    const Spot spot = head.Locate(image, Max(anchor, 0));
    parts.coefficients[i] = anchor >= 0 ? head.Value(spot, kExtrasSlot, coefficient) : 0.0F;
    if (coefficient != 0) return;
    const Box box = anchor >= 0 ? Ordered(head.Decode(spot, head.BoxValues(spot, 0))) : Box{};
    parts.crops[row] = {box.x1 * mask_per_input.x, box.y1 * mask_per_input.y,
                        box.x2 * mask_per_input.x, box.y2 * mask_per_input.y};
  }
};

// One call per byte of the masks: eight pixels of a line, the first in the highest bit.
struct AssembleMasks {
  MaskParts parts;
  Field protos;
  Size proto_size;
  uint8_t* masks;

  TD_PORTABLE void operator()(int64_t i) const {
    const int64_t line_bytes = CeilDiv(parts.size.width, 8);
    const int64_t line = i / line_bytes;
    const int64_t row = line / parts.size.height;
    const auto y = static_cast<float>(line % parts.size.height);
    const int64_t first_x = i % line_bytes * 8;
    const Box crop = parts.crops[row];
    uint32_t bits = 0;
    for (int bit = 0; bit < 8 && y >= crop.y1 && y < crop.y2; ++bit) {
      const auto x = static_cast<float>(first_x + bit);
      if (first_x + bit < parts.size.width && x >= crop.x1 && x < crop.x2 && Logit(row, x, y) > 0) {
        bits |= 0x80U >> bit;
      }
    }
    masks[i] = static_cast<uint8_t>(bits);
  }

  // Bilinear between the prototypes' pixels, with pixel centres aligned.
  TD_PORTABLE float Logit(int64_t row, float x, float y) const {
    const float proto_x = Source(x, parts.size.width, proto_size.width);
    const float proto_y = Source(y, parts.size.height, proto_size.height);
    const float upper = AlongLine(row, proto_x, static_cast<int32_t>(proto_y));
    const float part = proto_y - floorf(proto_y);
    if (part == 0) return upper;
    return upper * (1 - part) + AlongLine(row, proto_x, static_cast<int32_t>(proto_y) + 1) * part;
  }

  TD_PORTABLE float AlongLine(int64_t row, float x, int32_t y) const {
    const float left = Combination(row, static_cast<int32_t>(x), y);
    const float part = x - floorf(x);
    if (part == 0) return left;
    return left * (1 - part) + Combination(row, static_cast<int32_t>(x) + 1, y) * part;
  }

  TD_PORTABLE static float Source(float pixel, int32_t size, int32_t proto_size) {
    const float ratio = static_cast<float>(proto_size) / static_cast<float>(size);
    return Clamp((pixel + 0.5F) * ratio - 0.5F, 0.0F, static_cast<float>(proto_size - 1));
  }

  TD_PORTABLE float Combination(int64_t row, int32_t x, int32_t y) const {
    const int64_t plane = int64_t{proto_size.width} * proto_size.height;
    const int32_t count = parts.coefficient_count;
    const int64_t first =
        row / parts.rows * count * plane + (int64_t{y} * proto_size.width + x) * protos.item_stride;
    constexpr int kAtOnce = 4;
    float sum = 0;
    for (int32_t k = 0; k < count; k += kAtOnce) {
      float values[kAtOnce];
      protos.Read(
          [&](int i) { return first + int64_t{Min(k + i, count - 1)} * protos.value_stride; },
          values);
      for (int i = 0; i < kAtOnce; ++i) {
        if (k + i < count) sum += parts.coefficients[row * count + k + i] * values[i];
      }
    }
    return sum;
  }
};

}  // namespace tensord::kernels
