#include "tensord/server/models/pinned_files.h"

#include <cstring>

#include "tensord/kernels/for_each.h"

namespace tensord::server {
namespace {

constexpr int64_t kPinnedBytes = 20 << 20;
constexpr int64_t kFileAlignment = 256;
constexpr int64_t kFilesForOneThread = 8;

}  // namespace

PinnedFiles::~PinnedFiles() {
  if (memory_ == nullptr) return;
  const MutexLock lock(pool_.mutex_);
  pool_.idle_.push_back(std::move(memory_));
}

absl::Status PinnedFiles::Copy(std::span<const Task> originals) {
  TD_ASSIGN_OR_RETURN(memory_, TakeMemory());
  std::vector<std::pair<char*, std::string_view>> copies;
  photos_.reserve(originals.size());  // The tasks point to these.
  int64_t used = 0;
  for (const auto& [original, pixels] : originals) {
    engine::PhotoFile& photo = photos_.emplace_back(*original);
    tasks_.push_back({&photo, pixels});
    JpegScan& scan = scans_.emplace_back(*original->jpeg_scan);
    if (std::ssize(photo.bytes) > kPinnedBytes - used) continue;
    char* const copy = memory_.get() + used;
    copies.emplace_back(copy, photo.bytes);
    scan.data = {copy + (scan.data.data() - photo.bytes.data()), scan.data.size()};
    photo.bytes = {copy, photo.bytes.size()};
    used += kernels::RoundUp(std::ssize(photo.bytes), kFileAlignment);
  }
  kernels::ParallelRanges(std::ssize(copies), kFilesForOneThread, [&](int64_t begin, int64_t end) {
    for (const auto& [copy, file] : std::span(copies).subspan(begin, end - begin)) {
      std::memcpy(copy, file.data(), file.size());
    }
  });
  return absl::OkStatus();
}

absl::StatusOr<kernels::PinnedMemory> PinnedFiles::TakeMemory() {
  if (const MutexLock lock(pool_.mutex_); !pool_.idle_.empty()) {
    kernels::PinnedMemory memory = std::move(pool_.idle_.back());
    pool_.idle_.pop_back();
    return memory;
  }
  return kernels::AllocatePinned(kPinnedBytes);
}

}  // namespace tensord::server
