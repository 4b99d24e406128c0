// Photos in JPEG, PNG and WebP files, with the pixels that OpenCV and Pillow read from them.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "tensord/core/jpeg_scan.h"
#include "tensord/core/status.h"

namespace tensord::formats {

inline constexpr int64_t kMaxPhotoBytes = int64_t{128} << 20;
inline constexpr int64_t kMaxPhotoPixels = int64_t{1} << 27;
inline constexpr int64_t kMaxPhotoSide = 1 << 16;

struct PhotoHeader {
  int64_t pixels() const { return int64_t{width} * height; }

  // As stored, before the orientation is applied.
  int32_t width = 0;
  int32_t height = 0;
  int orientation = 1;        // EXIF's, from 1 to 8, where 1 is upright.
  int64_t working_bytes = 0;  // About what the decoder allocates, beside the pixels.
  // Set for a baseline JPEG of one scan, in YCbCr or grey, that has no quirk and all its markers.
  std::shared_ptr<const JpegScan> jpeg_scan;
};

absl::Status CheckPhotoBytes(int64_t bytes);
// It refuses a photo that is past the limits above.
absl::StatusOr<PhotoHeader> ReadPhotoHeader(std::string_view file);

// A decoder calls this now and then, and stops if it returns an error.
using KeepGoing = std::function<absl::Status()>;

// Writes three bytes for each of the header's pixels. Transparency and colour profiles are ignored.
// A file that lacks any of its pixels is an error.
absl::Status DecodePhoto(std::string_view file, uint8_t* rgb, const KeepGoing& keep_going);

// Whether the path has one of the usual extensions of these formats.
bool NamesPhoto(const std::string& path);

}  // namespace tensord::formats
