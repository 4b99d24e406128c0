#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "tensord/formats/orientation.h"
#include "tensord/formats/photo_codecs.h"

namespace tensord::formats {
namespace {

const uint8_t* BytesIn(std::string_view file) {
  return reinterpret_cast<const uint8_t*>(file.data());
}

absl::Status DamagedWebp(VP8StatusCode code) {
  if (code == VP8_STATUS_OUT_OF_MEMORY) {
    return absl::ResourceExhaustedError("the host is out of memory");
  }
  const bool is_short = code == VP8_STATUS_NOT_ENOUGH_DATA || code == VP8_STATUS_SUSPENDED;
  return Invalid("expected a whole WebP photo, got a damaged one",
                 is_short ? ": the file is cut short" : "");
}

int OrientationOfWebp(std::string_view file) {
  const WebPData data = {BytesIn(file), file.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&data),
                                                                    WebPDemuxDelete);
  WebPChunkIterator exif;
  if (chunks == nullptr || WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) == 0) return 1;
  return OrientationIn({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
}

}  // namespace

absl::StatusOr<PhotoHeader> ReadWebpHeader(std::string_view file) {
  WebPBitstreamFeatures features;
  const VP8StatusCode code = WebPGetFeatures(BytesIn(file), file.size(), &features);
  if (code != VP8_STATUS_OK) return DamagedWebp(code);
  if (features.has_animation != 0) return Invalid("expected a still WebP photo, got an animation");
  PhotoHeader header = {features.width, features.height, OrientationOfWebp(file)};
  header.working_bytes = 4 * header.pixels();
  return header;
}

absl::Status DecodeWebp(std::string_view file, uint8_t* rgb, const KeepGoing& keep_going) {
  constexpr size_t kBytesBetweenChecks = 256 << 10;
  TD_ASSIGN_OR_RETURN(const PhotoHeader header, ReadWebpHeader(file));
  const std::unique_ptr<WebPIDecoder, void (*)(WebPIDecoder*)> decoder(
      WebPINewRGB(MODE_RGB, rgb, 3 * header.pixels(), 3 * header.width), WebPIDelete);
  VP8StatusCode code = decoder != nullptr ? VP8_STATUS_SUSPENDED : VP8_STATUS_OUT_OF_MEMORY;
  for (size_t given = 0; code == VP8_STATUS_SUSPENDED && given < file.size();) {
    TD_RETURN_IF_ERROR(keep_going());
    given = std::min(given + kBytesBetweenChecks, file.size());
    code = WebPIUpdate(decoder.get(), BytesIn(file), given);
  }
  return code == VP8_STATUS_OK ? absl::OkStatus() : DamagedWebp(code);
}

}  // namespace tensord::formats
