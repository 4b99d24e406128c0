#pragma once

#include "tensord/kernels/suppress/candidates.h"

namespace tensord::kernels {

enum NmsFault : uint32_t { kCountOutOfRange = 1, kClassOutOfRange, kOffsetNotFinite };

// Makes candidates of plain boxes and scores. See suppress/scan.h.
struct BoxScanner {
  Floats boxes;
  Floats scores;
  Integers classes;
  Integers counts;
  const void* offsets = nullptr;
  DType offset_type = DType::kF32;
  BoxFormat format = BoxFormat::kXyxy;
  int32_t boxes_per_entry = 0;
  float min_score = 0;
  uint32_t* fault = nullptr;

  template <typename Sink>
  TD_PORTABLE void operator()(const Candidates& candidates, int image, int32_t anchor,
                              Sink& sink) const {
    const int32_t slot = candidates.Slot(image, anchor, 0);
    const int32_t entry = offsets != nullptr ? anchor / boxes_per_entry : image;
    const int32_t row = slot - entry * boxes_per_entry;
    if (counts.data != nullptr) {
      const int64_t count = counts[entry];
      if (row == 0 && (count < 0 || count > boxes_per_entry)) Report(kCountOutOfRange);
      if (row >= count) return;
    }
    if (classes.data != nullptr) candidates.classes[slot] = ClassAt(slot);
    if (!StoreBox(candidates, slot, entry)) return sink.Invalid();
    for (int32_t label = 0; label < candidates.labels; ++label) {
      const float score =
          scores[(int64_t{entry} * candidates.labels + label) * boxes_per_entry + row];
      if (IsNan(score)) sink.Invalid();
      if (score >= min_score) sink.Add(MakeKey(score, anchor * candidates.labels + label));
    }
  }

  TD_PORTABLE int32_t ClassAt(int32_t slot) const {
    const double id = NumberAt(classes.data, classes.dtype, slot);
    if (id >= INT32_MIN && id <= INT32_MAX && id == static_cast<int32_t>(id))
      return static_cast<int32_t>(id);
    Report(kClassOutOfRange);
    return 0;
  }

  TD_PORTABLE bool StoreBox(const Candidates& candidates, int32_t slot, int64_t entry) const {
    float x = 0;
    float y = 0;
    if (offsets != nullptr) {
      x = static_cast<float>(NumberAt(offsets, offset_type, 2 * entry));
      y = static_cast<float>(NumberAt(offsets, offset_type, 2 * entry + 1));
      if (!IsFinite(x) || !IsFinite(y)) Report(kOffsetNotFinite);
    }
    const int64_t first = int64_t{slot} * BoxValues(format);
    const Quad q = QuadAt(boxes, first);
    if (format == BoxFormat::kCxcywha) {
      return candidates.Store(slot, MakeRotated({q.a + x, q.b + y, q.c, q.d}, boxes[first + 4]));
    }
    const Box box = ToCorners(q, format);
    return candidates.Store(slot, Box{box.x1 + x, box.y1 + y, box.x2 + x, box.y2 + y});
  }

  TD_PORTABLE void Report(NmsFault code) const {
#ifdef __CUDA_ARCH__
    *fault = code;
#else
    __atomic_store_n(fault, code, __ATOMIC_RELAXED);
#endif
  }
};

}  // namespace tensord::kernels
