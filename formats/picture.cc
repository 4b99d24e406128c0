#include "tensord/formats/picture.h"

#include <endian.h>

#include <cstring>
#include <memory>

#include <stb_image.h>
#include <stb_image_write.h>

#include "tensord/formats/file.h"
#include "tensord/formats/photo.h"

namespace tensord::formats {

namespace {

// stb allocates what a chunk claims before it looks whether the file has that much.
bool PngChunksFit(std::string_view file) {
  constexpr size_t kSignature = 8;
  constexpr size_t kLengthTypeAndCrc = 12;
  for (size_t at = kSignature; at + 8 <= file.size() && file.substr(at + 4, 4) != "IEND";) {
    uint32_t length = 0;
    std::memcpy(&length, file.data() + at, sizeof(length));
    at += kLengthTypeAndCrc + be32toh(length);
    if (at > file.size()) return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<HostTensor> ReadPixels(const std::string& path) {
  TD_ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  const auto refuse = [&](const auto&... cause) {
    return Invalid(Quoted(path), ": expected a PNG or JPEG picture, got ", cause...);
  };
  if (!file.starts_with("\x89PNG") && !file.starts_with("\xFF\xD8")) {
    return refuse("another kind of file");
  }
  const auto* data = reinterpret_cast<const stbi_uc*>(file.data());
  const auto size = static_cast<int>(std::min<size_t>(file.size(), INT32_MAX));
  int width = 0;
  int height = 0;
  int own = 0;
  // Neither format packs pixels more tightly than this, so a header that claims more is damaged.
  constexpr int64_t kMostPixelsPerByte = 8300;
  if (stbi_info_from_memory(data, size, &width, &height, &own) != 0 &&
      int64_t{width} * height > kMostPixelsPerByte * size) {
    return refuse("one that claims ", width, "x", height, " pixels in ", size, " bytes");
  }
  if (file.starts_with("\x89PNG") && !PngChunksFit(file)) {
    return refuse("a damaged one, with a chunk that runs past the end of the file");
  }
  const bool deep = stbi_is_16_bit_from_memory(data, size) != 0;
  const std::unique_ptr<void, void (*)(void*)> pixels(
      deep ? static_cast<void*>(stbi_load_16_from_memory(data, size, &width, &height, &own, 0))
           : stbi_load_from_memory(data, size, &width, &height, &own, 0),
      stbi_image_free);
  if (pixels == nullptr) {
    const char* reason = stbi_failure_reason();
    return refuse("a damaged one: ", Quoted(reason != nullptr ? reason : "corrupt"));
  }
  TD_ASSIGN_OR_RETURN(const TensorSpec spec,
                      TensorSpec::Make(deep ? DType::kU16 : DType::kU8, {height, width, own}));
  return HostTensor{spec, std::string(static_cast<const char*>(pixels.get()), spec.bytes())};
}

absl::StatusOr<StoredPicture> ReadPicture(const std::string& path) {
  TD_ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  TD_ASSIGN_OR_RETURN(const PhotoHeader header, InContext(Quoted(path), ReadPhotoHeader(file)));
  Picture picture = {header.width, header.height, std::vector<Rgb>(header.pixels())};
  auto* rgb = reinterpret_cast<uint8_t*>(picture.pixels.data());
  TD_RETURN_IF_ERROR(InContext(Quoted(path), DecodePhoto(file, rgb, absl::OkStatus)));
  return StoredPicture{std::move(picture), header.orientation};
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
