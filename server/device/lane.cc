#include "tensord/server/device/lane.h"

#include <cstring>

namespace tensord::server {

void CopyRuns(void* destination, const Runs& source) {
  for (int64_t i = 0; i < source.count && source.bytes > 0; ++i) {
    std::memcpy(static_cast<char*>(destination) + i * source.bytes,
                static_cast<const char*>(source.first) + i * source.stride, source.bytes);
  }
}

absl::StatusOr<kernels::Buffer> Lane::Allocate(int64_t bytes) {
  bytes = kernels::RoundUp(std::max<int64_t>(bytes, 1), kAlignment);
  TD_RETURN_IF_ERROR(budget_.Reserve(bytes));
  const absl::StatusOr<void*> data = AllocateRaw(bytes);
  if (!data.ok()) {
    budget_.Release(bytes);
    return InContext(absl::StrCat("allocating ", BytesText(bytes)), data.status());
  }
  return kernels::Buffer(*data, {this, bytes});
}

void Lane::Free(void* data, int64_t bytes) {
  FreeRaw(data);
  budget_.Release(bytes);
}

absl::Status Lane::Fill(void* destination, int64_t bytes, Reader read) {
  char* const to = static_cast<char*>(destination);
  const std::span<char> staging = upload_staging();
  if (staging.empty()) return read(0, {to, to + bytes});
  for (int64_t done = 0; done < bytes;) {
    const int64_t length = std::min(bytes - done, std::ssize(staging) / 8);
    if (length > std::ssize(staging) - staged_bytes_) {
      TD_RETURN_IF_ERROR(FinishStep());
      staged_bytes_ = 0;
    }
    const std::span<char> part = staging.subspan(staged_bytes_, length);
    TD_RETURN_IF_ERROR(read(done, part));
    TD_RETURN_IF_ERROR(Transfer(to + done, {part.data(), length}));
    staged_bytes_ += kernels::RoundUp(length, kAlignment);
    done += length;
  }
  return absl::OkStatus();
}

absl::Status Lane::CheckInterrupt() const {
  return interrupt_ != nullptr && *interrupt_ ? (*interrupt_)() : absl::OkStatus();
}

absl::Status Lane::FinishStep() {
  TD_RETURN_IF_ERROR(Wait());
  return CheckInterrupt();
}

}  // namespace tensord::server
