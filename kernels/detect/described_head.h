// Reads any head through its description, on the CPU and the GPU.
#pragma once

#include "tensord/kernels/boxes/coding.h"
#include "tensord/kernels/detect/head_layout.h"

namespace tensord::kernels {

// One part of the anchors of one level.
struct Field {
  // Reads the elements at `place(0)` to `place(kCount - 1)`, with all the loads in flight at once.
  template <int kCount, typename Place>
  TD_PORTABLE void Read(const Place& place, float (&values)[kCount]) const {
    if (dtype == DType::kF32) {
      for (int i = 0; i < kCount; ++i) values[i] = static_cast<const float*>(data)[place(i)];
    } else if (dtype == DType::kF16 || dtype == DType::kBF16) {
      uint16_t bits[kCount];
      for (int i = 0; i < kCount; ++i) bits[i] = static_cast<const uint16_t*>(data)[place(i)];
      for (int i = 0; i < kCount; ++i) values[i] = Floats{data, dtype}.Widen(bits[i]);
    } else if (dtype == DType::kU8 || dtype == DType::kI8) {
      ReadCodes<uint8_t>(place, dtype == DType::kI8 ? 0x80 : 0, values);
    } else {
      ReadCodes<uint16_t>(place, dtype == DType::kI16 ? 0x8000 : 0, values);
    }
    for (float& value : values) value = (value - zero_point) * scale;
  }

  template <typename Code, int kCount, typename Place>
  TD_PORTABLE void ReadCodes(const Place& place, int32_t sign, float (&values)[kCount]) const {
    for (int i = 0; i < kCount; ++i)
      values[i] = static_cast<float>((static_cast<const Code*>(data)[place(i)] ^ sign) - sign);
  }

  TD_PORTABLE float At(int64_t place) const {
    float value[1];
    Read([place](int /*i*/) { return place; }, value);
    return value[0];
  }

  const void* data = nullptr;  // Null if the head has no such part.
  DType dtype = DType::kF32;
  float scale = 1;
  float zero_point = 0;
  // As in PartPlace.
  int32_t item_stride = 0;
  int32_t shape_stride = 0;
  int32_t value_stride = 0;
  int32_t image_stride = 0;
};

struct DescribedLevel {
  Field fields[kSlotCount];
  int32_t first_anchor = 0;
  int32_t anchors = 0;
  int32_t stacked = 1;
  // The rest are for anchors that come from a grid.
  int32_t columns = 1;
  float stride = 0;
  Point step;
};

// Locates one anchor of one image in the head's tensors.
struct Spot {
  // The place of a part's first value.
  TD_PORTABLE int64_t In(const Field& field) const {
    return int64_t{image} * field.image_stride +
           (item * field.item_stride + shape * field.shape_stride);
  }

  int image;
  int32_t anchor;
  int level;
  int32_t item;
  int32_t shape;
};

struct DescribedHead {
  TD_PORTABLE Spot Locate(int image, int32_t anchor) const {
    int level = 0;
    while (level + 1 < level_count && anchor >= levels[level + 1].first_anchor) ++level;
    const int32_t within = anchor - levels[level].first_anchor;
    return {image, anchor, level, within / levels[level].stacked, within % levels[level].stacked};
  }

  TD_PORTABLE const Field& FieldOf(const Spot& spot, Slot slot) const {
    return levels[spot.level].fields[slot];
  }
  TD_PORTABLE bool Has(Slot slot) const { return levels[0].fields[slot].data != nullptr; }

  TD_PORTABLE float Value(const Spot& spot, Slot slot, int32_t index) const {
    const Field& field = FieldOf(spot, slot);
    return field.At(spot.In(field) + int64_t{index} * field.value_stride);
  }

  // Reads kCount of a part's values, starting at `first`. Indices past `last` read `last` again.
  template <int kCount>
  TD_PORTABLE void Values(const Spot& spot, Slot slot, int32_t first, int32_t last,
                          float (&values)[kCount]) const {
    const Field& field = FieldOf(spot, slot);
    const int64_t start = spot.In(field);
    field.Read([&](int i) { return start + int64_t{Min(first + i, last)} * field.value_stride; },
               values);
  }

  // Calls `visit(index, value)` for `count` of a part's values, in order.
  template <typename Visit>
  TD_PORTABLE void ForEachValue(const Spot& spot, Slot slot, int32_t first, int32_t count,
                                const Visit& visit) const {
    constexpr int kAtOnce = 8;
    for (int32_t done = 0; done < count; done += kAtOnce) {
      float values[kAtOnce];
      Values(spot, slot, first + done, first + count - 1, values);
      for (int i = 0; i < kAtOnce; ++i) {
        if (done + i < count) visit(done + i, values[i]);
      }
    }
  }

  // As cx, cy, w, h.
  TD_PORTABLE Quad AnchorBox(const Spot& spot) const {
    if (proposals.data != nullptr) {
      const Quad corners =
          QuadAt(proposals, (int64_t{spot.image} * anchor_count + spot.anchor) * 4);
      return FromCorners(ToCorners(corners, BoxFormat::kXyxy), BoxFormat::kCxcywh);
    }
    if (anchors.data != nullptr) return QuadAt(anchors, int64_t{spot.anchor} * 4);
    const DescribedLevel& level = levels[spot.level];
    const int32_t within = spot.anchor - level.first_anchor;
    const int32_t column = within / per_cell % level.columns;
    const int32_t row = within / per_cell / level.columns;
    const Point size = has_shapes ? shapes[spot.level * per_cell + within % per_cell]
                                  : Point{level.stride, level.stride};
    return {(static_cast<float>(column) + offset) * level.step.x,
            (static_cast<float>(row) + offset) * level.step.y, size.x, size.y};
  }

  // The mean of the bins' numbers, weighted by the softmax of their logits.
  TD_PORTABLE float DflDistance(const Spot& spot, int32_t first) const {
    float largest = -kInfinity;
    ForEachValue(spot, kBoxSlot, first, bins,
                 [&](int32_t /*bin*/, float logit) { largest = Max(largest, logit); });
    float sum = 0;
    float weighted = 0;
    ForEachValue(spot, kBoxSlot, first, bins, [&](int32_t bin, float logit) {
      const float weight = Exp(logit - largest);
      sum += weight;
      weighted += weight * static_cast<float>(bin);
    });
    return weighted / sum;
  }

  // The four numbers that the coding turns into a box.
  TD_PORTABLE Quad BoxValues(const Spot& spot, int32_t label) const {
    const int32_t first = box_per_class ? 4 * label : 0;
    Quad quad = {};
    if (coding == BoxCoding::kDfl) {
      for (int side = 0; side < 4; ++side)
        quad = {quad.b, quad.c, quad.d, DflDistance(spot, (first + side) * bins)};
      return quad;
    }
    float values[4];
    Values(spot, kBoxSlot, first, first + 3, values);
    return {values[0], values[1], values[2], values[3]};
  }

  TD_PORTABLE Box Decode(const Spot& spot, const Quad& q) const {
    if (coding < BoxCoding::kLtrb) return ToCorners(q, static_cast<BoxFormat>(coding));
    const Quad anchor = AnchorBox(spot);
    if (coding >= BoxCoding::kSsd) return coder.Decode(q, anchor);
    const Point unit = UnitOf(anchor);
    if (coding == BoxCoding::kCellExp) {
      return ToCorners(
          {anchor.a + q.a * unit.x, anchor.b + q.b * unit.y, Exp(q.c) * unit.x, Exp(q.d) * unit.y},
          BoxFormat::kCxcywh);
    }
    return {anchor.a - q.a * unit.x, anchor.b - q.b * unit.y, anchor.a + q.c * unit.x,
            anchor.b + q.d * unit.y};
  }

  // Keypoints are coded like box centres, except with DFL, where they use Ultralytics' formula.
  TD_PORTABLE Point DecodeKeypoint(const Spot& spot, Point point) const {
    if (coding < BoxCoding::kLtrb) return point;
    const Quad anchor = AnchorBox(spot);
    if (coding == BoxCoding::kDfl) point = {2 * point.x - offset, 2 * point.y - offset};
    if (coding == BoxCoding::kSsd) point = {point.x * coder.factors.a, point.y * coder.factors.b};
    if (coding == BoxCoding::kRcnn) point = {point.x / coder.factors.a, point.y / coder.factors.b};
    const Point unit = UnitOf(anchor);
    return {anchor.a + point.x * unit.x, anchor.b + point.y * unit.y};
  }

  TD_PORTABLE Point UnitOf(const Quad& anchor) const {
    return coding == BoxCoding::kLtrb && !in_anchor_sizes ? Point{1, 1} : Point{anchor.c, anchor.d};
  }

  int level_count = 0;
  int32_t anchor_count = 0;
  int32_t scores = 0;  // Per anchor, including the background's.
  Activation activation = Activation::kNone;
  ObjectnessRule objectness = ObjectnessRule::kProduct;
  BoxCoding coding = BoxCoding::kXyxy;
  int32_t bins = 0;
  bool in_anchor_sizes = false;
  bool box_per_class = false;
  bool has_shapes = false;
  int32_t per_cell = 1;
  float offset = 0;
  BoxCoder coder;
  Floats anchors;
  Floats proposals;
  DescribedLevel levels[kMaxHeadLevels];
  Point shapes[kMaxAnchorShapes];
};

}  // namespace tensord::kernels
