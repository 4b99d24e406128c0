// What photo.cc needs for each format. A decoder is called only once the header has been checked.
#pragma once

#include "tensord/formats/photo.h"

namespace tensord::formats {

absl::StatusOr<PhotoHeader> ReadJpegHeader(std::string_view file);
absl::Status DecodeJpeg(std::string_view file, uint8_t* rgb, const KeepGoing& keep_going);

absl::StatusOr<PhotoHeader> ReadPngHeader(std::string_view file);
absl::Status DecodePng(std::string_view file, uint8_t* rgb, const KeepGoing& keep_going);

absl::StatusOr<PhotoHeader> ReadWebpHeader(std::string_view file);
absl::Status DecodeWebp(std::string_view file, uint8_t* rgb, const KeepGoing& keep_going);

}  // namespace tensord::formats
