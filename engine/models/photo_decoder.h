#pragma once

#include <span>
#include <string_view>

#include "tensord/core/jpeg_scan.h"
#include "tensord/kernels/boxes/image_map.h"
#include "tensord/kernels/context.h"

namespace tensord::engine {

// A photo's file, and what its header says. The bytes belong to the request.
struct PhotoFile {
  kernels::Size upright_size() const {
    return orientation < 5 ? stored_size : kernels::Size{stored_size.height, stored_size.width};
  }
  int64_t pixel_count() const { return int64_t{stored_size.width} * stored_size.height; }

  std::string_view bytes;
  kernels::Size stored_size;
  int orientation = 1;        // EXIF's, from 1 to 8.
  int64_t working_bytes = 0;  // The host memory that decoding needs, apart from the pixels.
  std::shared_ptr<const JpegScan> jpeg_scan;  // Null unless a GPU can decode it.
};

// Thread-safe.
class PhotoDecoder {
 public:
  struct Task {
    const PhotoFile* photo;
    uint8_t* pixels;  // In the context's memory, with room for the stored size in RGB.
  };

  virtual ~PhotoDecoder() = default;

  // As the server's flag spells it.
  virtual const char* name() const = 0;
  // Reads only the header, and refuses a photo that is past the limits.
  virtual absl::StatusOr<PhotoFile> Open(std::string_view bytes) const = 0;
  // The orientation is not applied. It fails if any of the photos is damaged.
  virtual absl::Status Decode(kernels::Context& context, std::span<const Task> tasks) const = 0;
};

}  // namespace tensord::engine
