#include "tensord/proto/detections.h"

#include <algorithm>
#include <utility>

namespace tensord {
namespace {

template <size_t kCount>
std::array<float, kCount> Group(const google::protobuf::RepeatedField<float>& values,
                                size_t index) {
  std::array<float, kCount> group{};
  std::copy_n(values.data() + index * kCount, kCount, group.begin());
  return group;
}

// For each of `pixels` pixel centres, which of the `cells` between `from` and `to` holds it.
std::vector<int32_t> NearestCells(int pixels, double from, double to, int32_t cells) {
  std::vector<int32_t> nearest(pixels);
  for (int pixel = 0; pixel < pixels; ++pixel) {
    const double cell = (pixel + 0.5 - from) / (to - from) * cells;
    nearest[pixel] = cell >= 0 && cell < cells ? static_cast<int32_t>(cell) : -1;
  }
  return nearest;
}

}  // namespace

std::vector<Detection> Unpack(const v1::Detections& detections) {
  const int count = detections.scores_size();
  std::vector<Detection> unpacked(count);
  for (int i = 0; i < count; ++i) {
    Detection& one = unpacked[i];
    one = {Group<4>(detections.boxes(), i), detections.scores(i), detections.classes(i),
           detections.anchors(i)};
    if (!detections.tiles().empty()) one.tile = detections.tiles(i);
    if (!detections.rotated_boxes().empty())
      one.rotated_box = Group<5>(detections.rotated_boxes(), i);
    if (!detections.tracks().empty() && detections.tracks(i) >= 0) {
      one.track = detections.tracks(i);
      one.track_box = Group<4>(detections.track_boxes(), i);
    }
    const size_t keypoints = detections.keypoints_size() / 3 / count;
    for (size_t k = 0; k < keypoints; ++k) {
      one.keypoints.push_back(Group<3>(detections.keypoints(), i * keypoints + k));
    }
  }
  return unpacked;
}

Mask::Mask(const v1::Masks& masks, int detection, int image_width, int image_height)
    : line_bytes_(LineBytesOf(masks.size())),
      bits_(masks.bits().data() + line_bytes_ * masks.size().height() * detection),
      columns_(NearestCells(image_width, masks.extent(0), masks.extent(2), masks.size().width())),
      lines_(NearestCells(image_height, masks.extent(1), masks.extent(3), masks.size().height())) {}

bool Mask::Covers(int x, int y) const {
  const int32_t column = columns_[x];
  const int32_t line = lines_[y];
  return column >= 0 && line >= 0 &&
         (bits_[line * line_bytes_ + column / 8] & 0x80 >> column % 8) != 0;
}

std::vector<int64_t> Mask::RunLengths() const {
  // Many lines of a large image read the same line of the mask.
  std::vector<int> span_ends;
  for (int y = 1; y <= std::ssize(lines_); ++y) {
    if (y == std::ssize(lines_) || lines_[y] != lines_[y - 1]) span_ends.push_back(y);
  }
  std::vector<int64_t> runs = {0};
  for (int x = 0; x < std::ssize(columns_); ++x) {
    for (int y = 0; const int end : span_ends) {
      if (Covers(x, y) != (runs.size() % 2 == 0)) runs.push_back(0);
      runs.back() += end - std::exchange(y, end);
    }
  }
  return runs;
}

}  // namespace tensord
