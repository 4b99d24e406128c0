// SqueezeDet has no score threshold, so every anchor is decoded. This does for a strip of cells,
// one stage at a time and in loops that the compiler vectorises, what HeadScanner does for one
// anchor.
#include "tensord/kernels/detect/head_scanner.h"
#include "tensord/kernels/suppress/scan.h"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensord/kernels/detect/scan_squeezedet_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensord::kernels::HWY_NAMESPACE {

constexpr int kStripCells = 64;
using Strip = std::array<float, kStripCells>;

// The values past `count` are 0.
Strip Read(const Floats& values, int64_t first, int64_t stride, int count) {
  Strip strip{};
  if (values.dtype == DType::kF32 && stride == 1) {
    std::copy_n(static_cast<const float*>(values.data) + first, count, strip.begin());
  } else {
    for (int i = 0; i < count; ++i) strip[i] = values[first + i * stride];
  }
  return strip;
}

// The anchors `first`, `first + K` and so on, which have one shape.
void ScanStrip(const Candidates& candidates, const HeadScanner<SqueezeDetDecoder>& scanner,
               int image, int32_t first, int count, CpuSink& sink) {
  const SqueezeDetDecoder& head = scanner.decoder;
  const auto channel = [&](int32_t before, int32_t values, int64_t value) HWY_ATTR {
    return Read(head.predictions, head.Place(image, first, before, values) + value * head.cells, 1,
                count);
  };
  Strip largest = channel(0, head.classes, 0);
  std::array<int32_t, kStripCells> labels{};
  for (int32_t label = 1; label < head.classes; ++label) {
    const Strip logits = channel(0, head.classes, label);
    for (int i = 0; i < kStripCells; ++i) {
      const bool better = Outscores(logits[i], largest[i]);
      labels[i] = better ? label : labels[i];
      largest[i] = better ? logits[i] : largest[i];
    }
  }
  Strip sums{};
  for (int32_t label = 0; label < head.classes; ++label) {
    const Strip logits = channel(0, head.classes, label);
    for (int i = 0; i < kStripCells; ++i) sums[i] += Exp(logits[i] - largest[i]);
  }
  Strip scores = channel(head.classes, 1, 0);
  for (int i = 0; i < kStripCells; ++i) scores[i] = 1 / sums[i] * Sigmoid(scores[i]);

  std::array<Strip, 4> deltas;
  std::array<Strip, 4> priors;
  for (int value = 0; value < 4; ++value) {
    deltas[value] = channel(head.classes + 1, 4, value);
    priors[value] = Read(head.priors, int64_t{first} * 4 + value, int64_t{head.shapes} * 4, count);
  }
  const ImageMap map = head.maps[image];
  std::array<Strip, 4> edges;
  std::array<int32_t, kStripCells> finite;
  for (int i = 0; i < kStripCells; ++i) {
    const Box box = BoxCoder().Decode({deltas[0][i], deltas[1][i], deltas[2][i], deltas[3][i]},
                                      {priors[0][i], priors[1][i], priors[2][i], priors[3][i]});
    const Box mapped = map(box);
    finite[i] = static_cast<int32_t>(IsFinite(box));
    edges[0][i] = mapped.x1;
    edges[1][i] = mapped.y1;
    edges[2][i] = mapped.x2;
    edges[3][i] = mapped.y2;
  }

  for (int i = 0; i < count; ++i) {
    if (!scanner.Passes(scores[i], labels[i])) continue;
    const int32_t anchor = first + i * head.shapes;
    if (!IsNan(scores[i]) && finite[i] != 0 &&
        candidates.Store(candidates.Slot(image, anchor, 0),
                         Box{edges[0][i], edges[1][i], edges[2][i], edges[3][i]})) {
      sink.Add(MakeKey(scores[i], anchor * candidates.labels + labels[i]));
    } else {
      sink.Invalid();
    }
  }
}

// Items count through the cells of one shape, then of the next.
void ScanItems(const Candidates& candidates, const HeadScanner<SqueezeDetDecoder>& scanner,
               int image, int32_t begin, int32_t end, CpuSink& sink) {
  const int32_t cells = scanner.decoder.cells;
  for (int32_t item = begin; item < end;) {
    const int count = Min(Min(kStripCells, end - item), cells - item % cells);
    ScanStrip(candidates, scanner, image, scanner.decoder.AnchorAt(item), count, sink);
    item += count;
  }
}

}  // namespace tensord::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensord::kernels {

HWY_EXPORT(ScanItems);

absl::Status ScanSqueezeDetCpu(Context& context, const Candidates& candidates,
                               const HeadScanner<SqueezeDetDecoder>& scanner) {
  return ScanPieces(context, candidates, 4096,
                    [&](int image, int32_t begin, int32_t end, CpuSink& sink) {
                      HWY_DYNAMIC_DISPATCH(ScanItems)(candidates, scanner, image, begin, end, sink);
                    });
}

}  // namespace tensord::kernels
#endif  // HWY_ONCE
