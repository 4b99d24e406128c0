#pragma once

#include "tensord/core/mutex.h"
#include "tensord/engine/models/photo_decoder.h"
#include "tensord/kernels/cuda/handles.h"

namespace tensord::server {

// Copies of a batch's JPEG files in pinned memory, from which the GPU reads them by itself. The
// driver uploads pageable memory for one thread at a time, which can be slower than the decoder.
class PinnedFiles {
 public:
  using Task = engine::PhotoDecoder::Task;

  // Keeps the memory between batches. Thread-safe.
  class Pool {
    friend PinnedFiles;

    Mutex mutex_;
    std::vector<kernels::PinnedMemory> idle_ ABSL_GUARDED_BY(mutex_);
  };

  explicit PinnedFiles(Pool& pool) : pool_(pool) {}
  PinnedFiles(const PinnedFiles&) = delete;
  PinnedFiles& operator=(const PinnedFiles&) = delete;
  // The GPU must have finished reading the files.
  ~PinnedFiles();

  // Call it once, for photos that have a `jpeg_scan`. A file that does not fit is not copied.
  absl::Status Copy(std::span<const Task> originals);

  // These are in the order of the originals, and point to the copies.
  std::span<const Task> tasks() const { return tasks_; }
  std::span<const JpegScan> scans() const { return scans_; }

 private:
  absl::StatusOr<kernels::PinnedMemory> TakeMemory();

  Pool& pool_;
  kernels::PinnedMemory memory_;
  std::vector<engine::PhotoFile> photos_;
  std::vector<Task> tasks_;
  std::vector<JpegScan> scans_;
};

}  // namespace tensord::server
