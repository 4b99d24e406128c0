#include <cstring>

#include "tensord/kernels/detect/level_cap.h"
#include "tensord/kernels/for_each.h"
#include "tensord/kernels/order/long_sort_cpu.h"

namespace tensord::kernels {

absl::Status CapLevelsCpu(Context& context, const Candidates& candidates, const LevelCap& cap) {
  const auto cap_image = [&](int image) -> absl::Status {
    if (!cap.AppliesTo(candidates, image)) return absl::OkStatus();
    Tally& tally = candidates.tallies[image];
    Key* kept = candidates.KeysOf(image);
    Key* const end = kept + tally.candidates;
    Key* next = kept;
    for (int level = 0; level < cap.levels; ++level) {
      TD_RETURN_IF_ERROR(context.CheckInterrupt());
      Key* const first = std::exchange(
          next, std::partition(next, end, [&](Key key) { return cap.LevelOf(key) == level; }));
      const int64_t count = Min<int64_t>(next - first, cap.most);
      if (count < next - first) TD_RETURN_IF_ERROR(SelectLargest(context, {first, next}, count));
      std::memmove(kept, first, count * sizeof(Key));
      kept += count;
    }
    tally.capped = static_cast<uint32_t>(end - kept);
    tally.candidates -= tally.capped;
    return absl::OkStatus();
  };
  // At this cost, each piece is one image.
  return ParallelPieces(
      context, candidates.images, kCostOfCpuPhase,
      [&](int64_t image, int64_t /*end*/) { return cap_image(static_cast<int>(image)); });
}

}  // namespace tensord::kernels
