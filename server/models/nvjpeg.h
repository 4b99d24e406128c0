// NVIDIA's JPEG decoder. It is loaded at run time, so that the server starts without it.
#pragma once

#include <nvjpeg.h>

#include "tensord/core/mutex.h"
#include "tensord/engine/device/device.h"
#include "tensord/engine/models/photo_decoder.h"

namespace tensord::server {

// Thread-safe.
class Nvjpeg {
 public:
  using Task = engine::PhotoDecoder::Task;

  // It uses the GPU's hardware decoder if there is one and `hardware` is true. Otherwise the CPU
  // does a part of the work. `device` must outlive the result.
  static absl::StatusOr<std::unique_ptr<Nvjpeg>> Open(engine::Device& device, bool hardware);
  ~Nvjpeg();

  bool in_hardware() const { return in_hardware_; }
  // Whether nvJPEG can decode this photo, which must be a baseline JPEG.
  bool Takes(const engine::PhotoFile& photo) const;
  // How many of the first tasks one call of Decode() should be given.
  static size_t BatchLength(std::span<const Task> tasks);
  // No queued GPU work may be using the output memory. The pixels are complete when this returns.
  absl::Status Decode(std::span<const Task> tasks);

 private:
  struct Functions;
  class Worker;

  Nvjpeg(engine::Device& device, void* library);
  absl::StatusOr<std::unique_ptr<Worker>> TakeWorker();

  engine::Device& device_;
  const std::unique_ptr<const Functions> functions_;
  std::shared_ptr<nvjpegHandle> handle_;
  bool in_hardware_ = false;
  std::atomic<int64_t> reserved_ = 0;  // By all the workers.
  Mutex mutex_;
  std::vector<std::unique_ptr<Worker>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::server
