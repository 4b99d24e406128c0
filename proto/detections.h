// One detection at a time, from the packed arrays of a response.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "tensord/v1/service.pb.h"

namespace tensord {

struct Detection {
  std::array<float, 4> box{};  // x1, y1, x2, y2
  float score = 0;
  int32_t class_id = 0;
  int32_t anchor = 0;
  std::optional<int32_t> tile;
  std::optional<std::array<float, 5>> rotated_box;  // cx, cy, w, h, angle
  std::vector<std::array<float, 3>> keypoints;      // x, y, visibility
  std::optional<int64_t> track;
  std::array<float, 4> track_box{};  // With a track.
};

std::vector<Detection> Unpack(const v1::Detections& detections);

// Each line of a mask starts at a byte.
inline int64_t LineBytesOf(const v1::Size& mask) { return (int64_t{mask.width()} + 7) / 8; }

// The mask of one detection over the pixels of the source image, by the nearest mask pixel.
class Mask {
 public:
  // `masks` must outlive this.
  Mask(const v1::Masks& masks, int detection, int image_width, int image_height);

  bool Covers(int x, int y) const;

  // As COCO has it: the lengths of the runs down the columns, starting with one of zeros.
  std::vector<int64_t> RunLengths() const;

 private:
  int64_t line_bytes_;
  const char* bits_;
  std::vector<int32_t> columns_;  // For each of the image's, or -1 outside the mask.
  std::vector<int32_t> lines_;
};

}  // namespace tensord
