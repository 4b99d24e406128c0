#include "tensord/formats/picture.h"

#include <memory>

#include <stb_image.h>
#include <stb_image_write.h>

#include "tensord/formats/file.h"

namespace tensord::formats {

absl::StatusOr<Picture> ReadPicture(const std::string& path) {
  TD_ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  Picture picture;
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load_from_memory(reinterpret_cast<const stbi_uc*>(file.data()),
                            static_cast<int>(std::min<size_t>(file.size(), INT32_MAX)),
                            &picture.width, &picture.height, nullptr, sizeof(Rgb)),
      stbi_image_free);
  if (pixels == nullptr) {
    return Invalid(Quoted(path), ": expected a PNG or JPEG picture, got: ", stbi_failure_reason());
  }
  const auto* first = reinterpret_cast<const Rgb*>(pixels.get());
  picture.pixels.assign(first, first + int64_t{picture.width} * picture.height);
  return picture;
}

absl::Status WritePng(const std::string& path, const Picture& picture) {
  return WritePng(path, picture.width, picture.height, sizeof(Rgb), picture.pixels.data());
}

absl::Status WritePng(const std::string& path, int width, int height, int channels,
                      const void* pixels) {
  std::string png;
  const auto append = [](void* text, void* data, int size) {
    static_cast<std::string*>(text)->append(static_cast<const char*>(data), size);
  };
  if (stbi_write_png_to_func(append, &png, width, height, channels, pixels, 0) == 0) {
    return absl::ResourceExhaustedError("out of memory while encoding the picture");
  }
  return WriteFile(path, {png});
}

}  // namespace tensord::formats
