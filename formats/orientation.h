// A camera stores its sensor's pixels, and notes in the file's EXIF data how to turn them upright.
#pragma once

#include "tensord/formats/picture.h"

namespace tensord::formats {

// Of a JPEG or PNG file: 1 to 8, where 1 is upright.
int OrientationOf(std::string_view file);

Picture Upright(const Picture& stored, int orientation);

}  // namespace tensord::formats
