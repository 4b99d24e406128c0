#include <span>

#include "tensord/kernels/detect/described_scanner.h"
#include "tensord/kernels/suppress/scan.h"

namespace tensord::kernels {
namespace {

constexpr int32_t kDescribedPiece = 2048;

// Calls `visit(offset)` for each of `count` adjacent scores that reaches the floor.
template <typename Visit>
void ForEachReaching(const DescribedScanner& scanner, const Field& field, int64_t first,
                     int32_t count, const Visit& visit) {
  constexpr int kAtOnce = 16;
  int32_t done = 0;
  for (; done + kAtOnce <= count; done += kAtOnce) {
    float values[kAtOnce];
    field.Read([start = first + done](int i) { return start + i; }, values);
    int reaching = 0;
#pragma GCC unroll 1  // So that it is vectorised instead.
    for (const float value : values) reaching += scanner.ReachesFloor(value) ? 1 : 0;
    for (int i = 0; i < kAtOnce && reaching > 0; ++i) {
      if (scanner.ReachesFloor(values[i])) visit(done + i);
    }
  }
  for (; done < count; ++done) {
    if (scanner.ReachesFloor(field.At(first + done))) visit(done);
  }
}

// Scans a range of anchors within one level. It reads their scores in storage order, and then
// decodes only the anchors that have a score that reaches the floor.
void ScanAnchors(const DescribedScanner& scanner, const Candidates& candidates, int image,
                 int32_t begin, int32_t end, CpuSink& sink) {
  const DescribedHead& head = scanner.head;
  const Spot first = head.Locate(image, begin);
  const Field& field = head.FieldOf(first, kScoresSlot);
  const int32_t stacked = head.levels[first.level].stacked;
  const int32_t count = end - begin;
  std::array<bool, kDescribedPiece> marked;
  marked.fill(head.activation == Activation::kSoftmax || scanner.counts.data != nullptr);
  if (!marked[0] && field.item_stride == 1) {
    for (int32_t offset = 0; offset < Min(stacked, count); ++offset) {
      const int64_t start = head.Locate(image, begin + offset).In(field);
      const auto items = static_cast<int32_t>(CeilDiv(count - offset, stacked));
      for (int32_t label = scanner.first_class; label < candidates.labels; ++label) {
        ForEachReaching(scanner, field, start + int64_t{label} * field.value_stride, items,
                        [&](int32_t item) { marked[offset + item * stacked] = true; });
      }
    }
  } else if (!marked[0]) {
    for (int32_t i = 0; i < count; ++i) {
      const Spot spot = {image, begin + i, first.level, first.item + i, 0};
      if (scanner.least_objectness > 0 && !scanner.IsOpen(candidates, spot)) continue;
      ForEachReaching(scanner, field, spot.In(field) + scanner.first_class,
                      candidates.labels - scanner.first_class,
                      [&](int32_t /*label*/) { marked[i] = true; });
    }
  }
  for (int32_t i = 0; i < count; ++i) {
    if (marked[i]) scanner(candidates, head.Locate(image, begin + i), sink);
  }
}

}  // namespace

absl::Status ScanDescribedCpu(Context& context, const Candidates& candidates,
                              const DescribedScanner& scanner) {
  SampleOnCpu(candidates, scanner);
  const DescribedHead& head = scanner.head;
  return ScanPieces(context, candidates, kDescribedPiece,
                    [&](int image, int32_t begin, int32_t end, CpuSink& sink) {
                      for (const DescribedLevel& level : std::span(head.levels, head.level_count)) {
                        const int32_t from = Max(begin, level.first_anchor);
                        const int32_t to = Min(end, level.first_anchor + level.anchors);
                        if (from < to) ScanAnchors(scanner, candidates, image, from, to, sink);
                      }
                    });
}

}  // namespace tensord::kernels
