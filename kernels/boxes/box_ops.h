// Ops on boxes that treat each box, or each pair, by itself. Run one with ForEach.
#pragma once

#include "tensord/kernels/boxes/coding.h"
#include "tensord/kernels/boxes/image_map.h"
#include "tensord/kernels/boxes/rotated_box.h"

namespace tensord::kernels {

// One call per box. Neighbouring boxes share an anchor when there are deltas per class.
struct DecodeBoxes {
  Floats deltas;
  Floats anchors;
  BoxFormat anchor_format;
  BoxCoder coder;
  Lookup<ImageMap> maps;
  int64_t boxes_per_image;
  int64_t boxes_per_anchor;
  int64_t anchor_count;  // Per image if the images share anchors, and otherwise the total.
  Box* out;

  TD_PORTABLE void operator()(int64_t i) const {
    Quad anchor = QuadAt(anchors, i / boxes_per_anchor % anchor_count * 4);
    if (anchor_format != BoxFormat::kCxcywh) {
      anchor = FromCorners(ToCorners(anchor, anchor_format), BoxFormat::kCxcywh);
    }
    out[i] = maps[i / boxes_per_image](coder.Decode(QuadAt(deltas, i * 4), anchor));
  }
};

// One call per box: to corners, through the image's map, and on to another format.
struct TransformBoxes {
  Floats boxes;
  BoxFormat from;
  BoxFormat to;
  Lookup<ImageMap> maps;
  int64_t boxes_per_image;
  Quad* out;

  TD_PORTABLE void operator()(int64_t i) const {
    const int64_t first = i * BoxValues(from);
    const Quad values = QuadAt(boxes, first);
    const Box box = from == BoxFormat::kCxcywha ? Enclosing(MakeRotated(values, boxes[first + 4]))
                                                : ToCorners(values, from);
    out[i] = FromCorners(maps[i / boxes_per_image](box), to);
  }
};

// One call per anchor of one grid: by row, then column, then shape. The result is cx, cy, w, h.
struct GridAnchors {
  Size grid;
  Point step;
  float offset;  // Of the first centre, in steps.
  Lookup<Point> shapes;
  int32_t shape_count;
  Point unit;  // Divides the result.
  bool clamp;  // To [0, 1].
  Quad* out;

  TD_PORTABLE void operator()(int64_t i) const {
    const int64_t cell = i / shape_count;
    const int64_t row = cell / grid.width;
    const Point shape = shapes[i % shape_count];
    out[i] = {Finish((static_cast<float>(cell % grid.width) + offset) * step.x / unit.x),
              Finish((static_cast<float>(row) + offset) * step.y / unit.y),
              Finish(shape.x / unit.x), Finish(shape.y / unit.y)};
  }

  TD_PORTABLE float Finish(float value) const { return clamp ? Clamp(value, 0.0F, 1.0F) : value; }
};

enum class Metric { kIou, kGiou, kDiou, kIos, kProbIou };

// One call per pair. A pair with a box that is not finite gives NaN.
struct PairwiseOverlap {
  Floats first;
  Floats second;
  BoxFormat format;
  Metric metric;
  float pixel;
  int64_t first_count;  // These two per image.
  int64_t second_count;
  float* out;

  TD_PORTABLE void operator()(int64_t i) const {
    const int64_t row = i / second_count;
    const int64_t a = row * BoxValues(format);
    const int64_t b = (row / first_count * second_count + i % second_count) * BoxValues(format);
    out[i] = format == BoxFormat::kCxcywha ? Rotated(MakeRotated(QuadAt(first, a), first[a + 4]),
                                                     MakeRotated(QuadAt(second, b), second[b + 4]))
                                           : Upright(Ordered(ToCorners(QuadAt(first, a), format)),
                                                     Ordered(ToCorners(QuadAt(second, b), format)));
  }

  TD_PORTABLE float Rotated(const RotatedBox& a, const RotatedBox& b) const {
    if (!IsFinite(Enclosing(a)) || !IsFinite(Enclosing(b))) return NAN;
    if (metric == Metric::kProbIou) return ProbIou(a, b);
    return OverlapRatio(Intersection(a, b), Area(a), Area(b), metric == Metric::kIos);
  }

  TD_PORTABLE float Upright(const Box& a, const Box& b) const {
    if (!IsFinite(a) || !IsFinite(b)) return NAN;
    const float shared = Intersection(a, b, pixel);
    const float ratio =
        OverlapRatio(shared, Area(a, pixel), Area(b, pixel), metric == Metric::kIos);
    const Box hull = Enclosing(a, b);
    if (metric == Metric::kGiou) {
      const float whole = Area(hull, pixel);
      const float covered = Area(a, pixel) + Area(b, pixel) - shared;
      return whole > 0 ? ratio - (whole - covered) / whole : ratio;
    }
    if (metric == Metric::kDiou) {
      const float dx = ((a.x1 - b.x1) + (a.x2 - b.x2)) * 0.5F;
      const float dy = ((a.y1 - b.y1) + (a.y2 - b.y2)) * 0.5F;
      const float width = hull.x2 - hull.x1 + pixel;
      const float height = hull.y2 - hull.y1 + pixel;
      const float diagonal = width * width + height * height;
      return diagonal > 0 ? ratio - (dx * dx + dy * dy) / diagonal : ratio;
    }
    return ratio;
  }
};

}  // namespace tensord::kernels
