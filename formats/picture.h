#pragma once

#include <array>
#include <vector>

#include "tensord/core/tensor.h"

namespace tensord::formats {

using Rgb = std::array<uint8_t, 3>;

struct Picture {
  int width = 0;
  int height = 0;
  std::vector<Rgb> pixels;  // Line by line, from the top.
};

struct StoredPicture {
  Picture picture;
  int orientation = 1;  // EXIF's. It has not been applied.
};

// JPEG, PNG or WebP.
absl::StatusOr<StoredPicture> ReadPicture(const std::string& path);
// Reads a PNG or JPEG file as [H, W, C], with the file's own channels and without applying its
// orientation. The type is u8, or u16 for a 16-bit PNG.
absl::StatusOr<HostTensor> ReadPixels(const std::string& path);

absl::Status WritePng(const std::string& path, const Picture& picture);
// The channels are grey, grey and alpha, RGB or RGBA.
absl::Status WritePng(const std::string& path, int width, int height, int channels,
                      const void* pixels);

}  // namespace tensord::formats
