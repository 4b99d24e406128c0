// A camera stores its sensor's pixels, and notes in the file's EXIF data how to turn them upright.
#pragma once

#include "tensord/formats/picture.h"

namespace tensord::formats {

inline constexpr std::string_view kExifMark("Exif\0\0", 6);

// Returns the EXIF orientation, from 1 to 8, where 1 is upright. `data` may start with kExifMark.
int OrientationIn(std::string_view data);

Picture Upright(const Picture& stored, int orientation);

}  // namespace tensord::formats
