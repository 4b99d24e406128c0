#include "tensord/formats/photo.h"

#include "tensord/core/tensor.h"
#include "tensord/formats/file.h"
#include "tensord/formats/photo_codecs.h"

namespace tensord::formats {
namespace {

struct Codec {
  decltype(&ReadJpegHeader) read_header;
  decltype(&DecodeJpeg) decode;
};

absl::StatusOr<Codec> CodecOf(std::string_view file) {
  const auto has = [&](size_t at, std::string_view mark) {
    return file.size() >= at && file.substr(at).starts_with(mark);
  };
  if (has(0, "\xFF\xD8")) return Codec{ReadJpegHeader, DecodeJpeg};
  if (has(0, "\x89PNG")) return Codec{ReadPngHeader, DecodePng};
  if (has(0, "RIFF") && has(8, "WEBP")) return Codec{ReadWebpHeader, DecodeWebp};
  const char* kind = "another kind of file";
  if (file.empty()) kind = "an empty file";
  if (has(4, "ftyp")) kind = "a HEIC or AVIF photo, or a video";
  if (has(0, "/9j/") || has(0, "iVBOR") || has(0, "data:")) kind = "one that is still in base64";
  return Invalid("expected a JPEG, PNG or WebP photo, got ", kind);
}

}  // namespace

absl::Status CheckPhotoBytes(int64_t bytes) {
  if (bytes <= kMaxPhotoBytes) return absl::OkStatus();
  return Invalid("expected a photo of at most ", BytesText(kMaxPhotoBytes), ", got ", bytes,
                 " bytes");
}

absl::StatusOr<PhotoHeader> ReadPhotoHeader(std::string_view file) {
  TD_RETURN_IF_ERROR(CheckPhotoBytes(std::ssize(file)));
  TD_ASSIGN_OR_RETURN(const Codec codec, CodecOf(file));
  TD_ASSIGN_OR_RETURN(PhotoHeader header, codec.read_header(file));
  if (header.pixels() > kMaxPhotoPixels || std::max(header.width, header.height) > kMaxPhotoSide) {
    return Invalid("expected a photo of at most ", kMaxPhotoPixels, " pixels and ", kMaxPhotoSide,
                   " on a side, got ", header.width, "x", header.height);
  }
  return header;
}

absl::Status DecodePhoto(std::string_view file, uint8_t* rgb, const KeepGoing& keep_going) {
  TD_ASSIGN_OR_RETURN(const Codec codec, CodecOf(file));
  return codec.decode(file, rgb, keep_going);
}

bool NamesPhoto(const std::string& path) {
  return std::ranges::any_of(std::array{".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp"},
                             [&](const char* extension) { return HasExtension(path, extension); });
}

}  // namespace tensord::formats
