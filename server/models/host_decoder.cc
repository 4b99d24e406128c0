#include "tensord/server/models/host_decoder.h"

#include "tensord/formats/photo.h"
#include "tensord/kernels/for_each.h"

namespace tensord::server {

absl::StatusOr<engine::PhotoFile> HostDecoder::Open(std::string_view bytes) const {
  TD_ASSIGN_OR_RETURN(const formats::PhotoHeader header, formats::ReadPhotoHeader(bytes));
  return engine::PhotoFile{bytes,
                           {header.width, header.height},
                           header.orientation,
                           header.working_bytes,
                           header.jpeg_scan};
}

absl::Status HostDecoder::Decode(kernels::Context& context, std::span<const Task> tasks) const {
  const bool uploads = context.backend() == kernels::Backend::kCuda;
  engine::Charge charge(&budget_);
  std::vector<std::vector<uint8_t>> on_host(tasks.size());
  for (size_t i = 0; i < tasks.size(); ++i) {
    const int64_t bytes = uploads ? 3 * tasks[i].photo->pixel_count() : 0;
    TD_RETURN_IF_ERROR(charge.Add(bytes + tasks[i].photo->working_bytes, "decoding"));
    on_host[i].resize(bytes);
  }
  const formats::KeepGoing keep_going = [&] { return context.CheckInterrupt(); };
  const auto decode = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      uint8_t* rgb = uploads ? on_host[i].data() : tasks[i].pixels;
      TD_RETURN_IF_ERROR(formats::DecodePhoto(tasks[i].photo->bytes, rgb, keep_going));
    }
    return absl::OkStatus();
  };
  TD_RETURN_IF_ERROR(ParallelPieces(context, std::ssize(tasks), kernels::kCostOfCpuPhase, decode));
  for (size_t i = 0; uploads && i < tasks.size(); ++i) {
    TD_RETURN_IF_ERROR(context.Upload(tasks[i].pixels, on_host[i].data(), std::ssize(on_host[i])));
  }
  return absl::OkStatus();
}

}  // namespace tensord::server
