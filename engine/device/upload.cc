#include "tensord/engine/device/upload.h"

#include <array>
#include <chrono>

#include <absl/cleanup/cleanup.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

namespace tensord::engine {
namespace {

// One core copies far more slowly than the bus, so an upload that runs alone uses several threads.
// Concurrent uploads do not, since they would only compete for those threads.
class Uploads {
 public:
  static constexpr int64_t kLeastToShare = 1 << 20;

  // Counts a new upload. Returns true if no upload has recently begun while another was running.
  bool Begin() {
    const auto now = std::chrono::steady_clock::now();
    if (++under_way_ > 1) last_overlap_ = now;
    return now - last_overlap_.load() > std::chrono::milliseconds(100);
  }
  void End() { --under_way_; }

  absl::Status ReadTogether(Reader read, int64_t offset, std::span<char> part) {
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

absl::Status UploadFrom(Lane& lane, void* destination, int64_t bytes, Reader read) {
  char* const to = static_cast<char*>(destination);
  const std::span<char> staging = lane.staging().uploads;
  int64_t& used = lane.staging().uploads_used;
  if (staging.empty()) {
    for (int64_t done = 0; done < bytes; done += Lane::kBytesPerPhase) {
      if (done > 0) TD_RETURN_IF_ERROR(lane.CheckInterrupt());
      TD_RETURN_IF_ERROR(
          read(done, {to + done, to + std::min(done + Lane::kBytesPerPhase, bytes)}));
    }
    return absl::OkStatus();
  }
  static Uploads& uploads = *new Uploads;
  const bool shared = uploads.Begin() && bytes >= Uploads::kLeastToShare;
  const absl::Cleanup end = [] { uploads.End(); };
  for (int64_t done = 0; done < bytes;) {
    const int64_t length = std::min(bytes - done, std::ssize(staging) / (shared ? 2 : 8));
    if (length > std::ssize(staging) - used) {
      TD_RETURN_IF_ERROR(lane.FinishPhase());
      used = 0;
    }
    const std::span<char> part = staging.subspan(used, length);
    TD_RETURN_IF_ERROR(shared ? uploads.ReadTogether(read, done, part) : read(done, part));
    TD_RETURN_IF_ERROR(lane.Transfer(to + done, {part.data(), length}));
    used += AlignedBytes(length);
    done += length;
  }
  return absl::OkStatus();
}

}  // namespace tensord::engine
