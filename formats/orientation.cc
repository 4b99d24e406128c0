#include "tensord/formats/orientation.h"

#include <libexif/exif-data.h>

#include <memory>

namespace tensord::formats {

int OrientationIn(std::string_view data) {
  if (data.empty()) return 1;
  // EXIF data is made to fit in one segment of a JPEG file, and libexif reads no more.
  const std::string bytes =
      std::string(data.starts_with(kExifMark) ? "" : kExifMark).append(data.substr(0, 1 << 16));
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<unsigned>(bytes.size())),
      exif_data_unref);
  const ExifEntry* entry = exif != nullptr
                               ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION)
                               : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

Picture Upright(const Picture& stored, int orientation) {
  const bool transposes = orientation >= 5;
  // Which way the stored columns and rows run.
  const bool flips_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool flips_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Picture upright = {transposes ? stored.height : stored.width,
                     transposes ? stored.width : stored.height};
  upright.pixels.reserve(stored.pixels.size());
  for (int y = 0; y < upright.height; ++y) {
    for (int x = 0; x < upright.width; ++x) {
      const size_t column = transposes ? y : x;
      const size_t row = transposes ? x : y;
      upright.pixels.push_back(
          stored.pixels[(flips_y ? stored.height - 1 - row : row) * stored.width +
                        (flips_x ? stored.width - 1 - column : column)]);
    }
  }
  return upright;
}

}  // namespace tensord::formats
