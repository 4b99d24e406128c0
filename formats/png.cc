#include <endian.h>
#include <png.h>

#include <cstring>

#include "tensord/formats/orientation.h"
#include "tensord/formats/photo_codecs.h"

namespace tensord::formats {
namespace {

// Finds the eXIf chunk directly. It may follow the pixels, and libpng would then reach it only
// after decoding them.
std::string_view ExifOfPng(std::string_view file) {
  constexpr size_t kSignature = 8;
  constexpr size_t kLengthAndType = 8;
  constexpr size_t kCrc = 4;
  for (size_t at = kSignature; at + kLengthAndType <= file.size();) {
    uint32_t length = 0;
    std::memcpy(&length, file.data() + at, sizeof(length));
    if (file.substr(at + 4, 4) == "eXIf") return file.substr(at + kLengthAndType, be32toh(length));
    at += kLengthAndType + be32toh(length) + kCrc;
  }
  return "";
}

// libpng reports an error by a call that must not return, so it jumps back to Try().
class PngReader {
 public:
  explicit PngReader(std::string_view file) : unread_(file) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  absl::StatusOr<PhotoHeader> ReadHeader() {
    if (info_ == nullptr) return absl::ResourceExhaustedError("the host is out of memory");
    TD_RETURN_IF_ERROR(Try([&] {
      png_set_read_fn(png_, this, Read);
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
      // This skips text and colour profiles, which are compressed and may be of any size.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_read_info(png_, info_);
    }));
    return PhotoHeader{static_cast<int32_t>(png_get_image_width(png_, info_)),
                       static_cast<int32_t>(png_get_image_height(png_, info_))};
  }

  absl::Status Decode(const PhotoHeader& header, uint8_t* rgb, const KeepGoing& keep_going) {
    constexpr int kLinesBetweenChecks = 64;
    return Try([&] {
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_strip_alpha(png_);
      png_set_gray_to_rgb(png_);
      const int passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
      for (int line = 0; line < passes * header.height && status_.ok(); ++line) {
        png_read_row(png_, rgb + size_t{3} * header.width * (line % header.height), nullptr);
        if (line % kLinesBetweenChecks == 0) status_ = keep_going();
      }
    });
  }

 private:
  // `work` must hold nothing that has a destructor while it calls libpng.
  template <typename Work>
  absl::Status Try(const Work& work) {
    if (setjmp(png_jmpbuf(png_)) == 0)
      work();  // NOLINT(cert-err52-cpp,modernize-avoid-setjmp-longjmp)
    return status_;
  }

  static void Read(png_structp png, png_bytep to, size_t bytes) {
    std::string_view& unread = static_cast<PngReader*>(png_get_io_ptr(png))->unread_;
    if (bytes > unread.size()) png_error(png, "the file is cut short");
    std::memcpy(to, unread.data(), bytes);
    unread.remove_prefix(bytes);
  }

  [[noreturn]] static void Fail(png_structp png, png_const_charp cause) {
    static_cast<PngReader*>(png_get_error_ptr(png))->status_ =
        Invalid("expected a whole PNG photo, got a damaged one: ", cause);
    png_longjmp(png, 1);
  }

  std::string_view unread_;
  absl::Status status_;
  png_structp png_ = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, this, Fail, [](png_structp /*png*/, png_const_charp /*warning*/) {});
  png_infop info_ = png_create_info_struct(png_);
};

}  // namespace

absl::StatusOr<PhotoHeader> ReadPngHeader(std::string_view file) {
  TD_ASSIGN_OR_RETURN(PhotoHeader header, PngReader(file).ReadHeader());
  header.orientation = OrientationIn(ExifOfPng(file));
  return header;
}

absl::Status DecodePng(std::string_view file, uint8_t* rgb, const KeepGoing& keep_going) {
  PngReader reader(file);
  TD_ASSIGN_OR_RETURN(const PhotoHeader header, reader.ReadHeader());
  return reader.Decode(header, rgb, keep_going);
}

}  // namespace tensord::formats
