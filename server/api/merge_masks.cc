#include "tensord/server/api/merge_masks.h"

#include <cmath>

#include "tensord/proto/detections.h"
#include "tensord/server/api/limits.h"

namespace tensord::server {
namespace {

// The pixels of a mask along x or y.
struct MaskAxis {
  static MaskAxis Of(const v1::Masks& masks, int axis, double offset = 0) {
    return {masks.extent(axis) + offset, masks.extent(axis + 2) + offset,
            axis == 0 ? masks.size().width() : masks.size().height()};
  }

  double pitch() const { return (end - start) / pixels; }
  // The first pixel whose centre is at or after a place.
  int FirstFrom(double place) const {
    const double first = std::ceil((place - start) / pitch() - 0.5);
    return first > 0 ? static_cast<int>(std::min<double>(first, pixels)) : 0;
  }
  // The range of pixels whose centres lie within the given pixel of `other`.
  std::pair<int, int> Within(const MaskAxis& other, int pixel) const {
    return {FirstFrom(other.start + pixel * other.pitch()),
            FirstFrom(other.start + (pixel + 1) * other.pitch())};
  }

  double start;
  double end;
  int pixels;
};

absl::StatusOr<MaskAxis> CommonAxis(std::span<const MergeList> lists, int axis,
                                    const v1::Size* size) {
  MaskAxis common = {HUGE_VAL, -HUGE_VAL};
  double pitch = HUGE_VAL;
  for (const MergeList& list : lists) {
    if (!list.found.has_masks()) continue;
    const MaskAxis own = MaskAxis::Of(list.found.masks(), axis, axis == 0 ? list.x : list.y);
    common = {std::min(common.start, own.start), std::max(common.end, own.end)};
    pitch = std::min(pitch, own.pitch());
  }
  double pixels = std::ceil((common.end - common.start) / pitch - 1e-3);
  if (size != nullptr) {
    pixels = axis == 0 ? size->width() : size->height();
  } else {
    common.end = common.start + pixels * pitch;
  }
  if (!(pixels >= 1 && pixels <= kLongestMaskSide)) {
    return Invalid("mask_size: expected sides from 1 to ", kLongestMaskSide, ", got ", pixels);
  }
  common.pixels = static_cast<int>(pixels);
  return common;
}

}  // namespace

absl::Status MakeCommonMasks(std::span<const MergeList> lists, const v1::Size* size, int64_t count,
                             const engine::Origin& origin, v1::Masks& masks) {
  TD_ASSIGN_OR_RETURN(const MaskAxis x, CommonAxis(lists, 0, size));
  TD_ASSIGN_OR_RETURN(const MaskAxis y, CommonAxis(lists, 1, size));
  for (const double side : {x.start, y.start, x.end, y.end}) {
    masks.add_extent(static_cast<float>(side));
  }
  masks.mutable_size()->set_width(x.pixels);
  masks.mutable_size()->set_height(y.pixels);
  const int64_t bytes = count * y.pixels * LineBytesOf(masks.size());
  if (bytes > kMaxBatchResponseBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("expected masks of at most ", BytesText(kMaxBatchResponseBytes), ", got ",
                     BytesText(bytes), "; give a smaller mask_size"));
  }
  TD_RETURN_IF_ERROR(origin.Hold(2 * bytes, "the masks"));
  masks.mutable_bits()->assign(bytes, '\0');
  return absl::OkStatus();
}

void PaintMask(const MergeList& list, int detection, int64_t onto, v1::Masks& masks) {
  const v1::Masks& own = list.found.masks();
  const MaskAxis from_x = MaskAxis::Of(own, 0, list.x);
  const MaskAxis from_y = MaskAxis::Of(own, 1, list.y);
  const MaskAxis to_x = MaskAxis::Of(masks, 0);
  const MaskAxis to_y = MaskAxis::Of(masks, 1);
  const int64_t from_bytes = LineBytesOf(own.size());
  const int64_t to_bytes = LineBytesOf(masks.size());
  const char* from = own.bits().data() + from_bytes * from_y.pixels * detection;
  char* const to = masks.mutable_bits()->data() + to_bytes * to_y.pixels * onto;
  std::string line;
  for (int y = 0; y < from_y.pixels; ++y, from += from_bytes) {
    if (std::all_of(from, from + from_bytes, std::logical_not())) continue;
    line.assign(to_bytes, '\0');
    for (int x = 0; x < from_x.pixels; ++x) {
      if ((from[x / 8] & 0x80 >> x % 8) == 0) continue;
      for (auto [column, end] = to_x.Within(from_x, x); column < end; ++column) {
        line[column / 8] = static_cast<char>(line[column / 8] | 0x80 >> column % 8);
      }
    }
    for (auto [row, end] = to_y.Within(from_y, y); row < end; ++row) {
      char* const painted = to + row * to_bytes;
      std::transform(line.begin(), line.end(), painted, painted, std::bit_or<char>());
    }
  }
}

}  // namespace tensord::server
