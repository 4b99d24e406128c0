#include "tensord/server/device/lane.h"

#include <array>
#include <chrono>
#include <cstring>

#include <absl/cleanup/cleanup.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

namespace tensord::server {
namespace {

// One core copies far slower than the bus does, so an upload that has the host to itself takes a
// few. Uploads that overlap would only wait for each other's helpers.
class Uploads {
 public:
  static constexpr int64_t kLeastToShare = 1 << 20;

  // Whether this one is alone, as all have lately been.
  bool Begin() {
    const auto now = std::chrono::steady_clock::now();
    if (++under_way_ > 1) last_overlap_ = now;
    return now - last_overlap_.load() > std::chrono::milliseconds(100);
  }
  void End() { --under_way_; }

  absl::Status ReadTogether(Lane::Reader read, int64_t offset, std::span<char> part) {
    std::array<absl::Status, 16> results;
    const size_t each = kernels::CeilDiv(std::ssize(part), std::ssize(results));
    helpers_.execute([&] {
      tbb::parallel_for(size_t{0}, results.size(), [&](size_t piece) {
        const std::span<char> rest = part.subspan(std::min(piece * each, part.size()));
        results[piece] =
            read(offset + (rest.data() - part.data()), rest.first(std::min(each, rest.size())));
      });
    });
    for (const absl::Status& result : results) TD_RETURN_IF_ERROR(result);
    return absl::OkStatus();
  }

 private:
  std::atomic<int> under_way_ = 0;
  std::atomic<std::chrono::steady_clock::time_point> last_overlap_;
  tbb::task_arena helpers_{std::min(tbb::this_task_arena::max_concurrency(), 4)};
};

}  // namespace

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
  FreeRaw(data, bytes);
  budget_.Release(bytes);
}

absl::Status Lane::Fill(void* destination, int64_t bytes, Reader read) {
  char* const to = static_cast<char*>(destination);
  const std::span<char> staging = upload_staging();
  if (staging.empty()) {
    for (int64_t done = 0; done < bytes; done += kBytesPerStep) {
      if (done > 0) TD_RETURN_IF_ERROR(CheckInterrupt());
      TD_RETURN_IF_ERROR(read(done, {to + done, to + std::min(done + kBytesPerStep, bytes)}));
    }
    return absl::OkStatus();
  }
  static Uploads& uploads = *new Uploads;
  const bool shared = uploads.Begin() && bytes >= Uploads::kLeastToShare;
  const absl::Cleanup end = [] { uploads.End(); };
  for (int64_t done = 0; done < bytes;) {
    const int64_t length = std::min(bytes - done, std::ssize(staging) / (shared ? 2 : 8));
    if (length > std::ssize(staging) - staged_bytes_) {
      TD_RETURN_IF_ERROR(FinishStep());
      staged_bytes_ = 0;
    }
    const std::span<char> part = staging.subspan(staged_bytes_, length);
    TD_RETURN_IF_ERROR(shared ? uploads.ReadTogether(read, done, part) : read(done, part));
    TD_RETURN_IF_ERROR(Transfer(to + done, {part.data(), length}));
    staged_bytes_ += kernels::RoundUp(length, kAlignment);
    done += length;
  }
  return absl::OkStatus();
}

absl::Status Lane::CheckInterrupt() const {
  return interrupt_ != nullptr ? Check(*interrupt_) : absl::OkStatus();
}

absl::Status Lane::FinishStep() {
  TD_RETURN_IF_ERROR(Wait());
  return CheckInterrupt();
}

}  // namespace tensord::server
