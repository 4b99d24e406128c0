#include "tensord/server/models/nvjpeg.h"

#include <dlfcn.h>

#include "tensord/kernels/cuda/handles.h"

namespace tensord::server {
namespace {

using kernels::CudaStatus;

constexpr int64_t kMostPixelsAtOnce = int64_t{1} << 26;

absl::Status NvjpegStatus(nvjpegStatus_t status) {
  if (status == NVJPEG_STATUS_SUCCESS) return absl::OkStatus();
  if (status == NVJPEG_STATUS_ALLOCATOR_FAILURE) {
    return absl::ResourceExhaustedError(
        "nvJPEG is out of memory, or too many processes share the GPU's JPEG decoder");
  }
  return absl::InternalError(absl::StrCat("nvJPEG failed with the status ", status));
}

const unsigned char* FileBytesOf(const engine::PhotoFile& photo) {
  return reinterpret_cast<const unsigned char*>(photo.bytes.data());
}

}  // namespace

struct Nvjpeg::Functions {
  void* library;
#define TD_FIND(function) reinterpret_cast<decltype(&(function))>(dlsym(library, #function))
  decltype(&nvjpegCreateEx) create = TD_FIND(nvjpegCreateEx);
  decltype(&nvjpegDestroy) destroy = TD_FIND(nvjpegDestroy);
  decltype(&nvjpegJpegStateCreate) create_state = TD_FIND(nvjpegJpegStateCreate);
  decltype(&nvjpegJpegStateDestroy) destroy_state = TD_FIND(nvjpegJpegStateDestroy);
  decltype(&nvjpegGetImageInfo) image_info = TD_FIND(nvjpegGetImageInfo);
  decltype(&nvjpegDecodeBatchedInitialize) begin_batch = TD_FIND(nvjpegDecodeBatchedInitialize);
  decltype(&nvjpegDecodeBatched) decode_batch = TD_FIND(nvjpegDecodeBatched);
#undef TD_FIND
};

// The stream and decoder state that one call of Decode() uses alone. It keeps its buffers between
// calls.
class Nvjpeg::Worker {
 public:
  Worker(Nvjpeg& owner, kernels::CudaStream stream, nvjpegJpegState_t state)
      : owner_(owner), stream_(std::move(stream)), state_(state, owner.functions_->destroy_state) {}
  ~Worker() { owner_.reserved_ -= memory_.bytes(); }

  absl::Status Decode(std::span<const Task> tasks) {
    TD_RETURN_IF_ERROR(ReserveFor(tasks));
    std::vector<const unsigned char*> files;
    std::vector<size_t> lengths;
    std::vector<nvjpegImage_t> images;
    for (const auto& [photo, pixels] : tasks) {
      files.push_back(FileBytesOf(*photo));
      lengths.push_back(photo->bytes.size());
      images.push_back({{pixels}, {size_t{3} * photo->stored_size.width}});
    }
    const Functions& functions = *owner_.functions_;
    nvjpegHandle_t handle = owner_.handle_.get();
    if (const auto count = static_cast<int>(tasks.size()); std::exchange(batch_, count) != count) {
      TD_RETURN_IF_ERROR(
          NvjpegStatus(functions.begin_batch(handle, state_.get(), count, 1, NVJPEG_OUTPUT_RGBI)));
    }
    const nvjpegStatus_t result = functions.decode_batch(
        handle, state_.get(), files.data(), lengths.data(), images.data(), stream_.get());
    TD_RETURN_IF_ERROR(CudaStatus(cudaStreamSynchronize(stream_.get())));
    return NvjpegStatus(result);
  }

 private:
  // The hardware decoder does not use the allocators that it is given, so its memory is estimated:
  // three planes for each place in a batch. The hybrid one also has two bytes for each coefficient.
  absl::Status ReserveFor(std::span<const Task> tasks) {
    longest_batch_ = std::max(longest_batch_, std::ssize(tasks));
    for (const Task& task : tasks) most_pixels_ = std::max(most_pixels_, task.photo->pixel_count());
    const int64_t before = memory_.bytes();
    TD_RETURN_IF_ERROR(
        memory_.GrowTo((owner_.in_hardware_ ? 3 : 9) * longest_batch_ * most_pixels_));
    owner_.reserved_ += memory_.bytes() - before;
    return absl::OkStatus();
  }

  Nvjpeg& owner_;
  const kernels::CudaStream stream_;
  const std::shared_ptr<nvjpegJpegState> state_;
  int batch_ = 0;
  int64_t longest_batch_ = 0;
  int64_t most_pixels_ = 0;
  engine::Reservation memory_{owner_.device_.budget()};
};

Nvjpeg::Nvjpeg(engine::Device& device, void* library)
    : device_(device), functions_(new Functions{library}) {}

Nvjpeg::~Nvjpeg() = default;

absl::StatusOr<std::unique_ptr<Nvjpeg>> Nvjpeg::Open(engine::Device& device, bool hardware) {
  void* library = dlopen("libnvjpeg.so.13", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("nvJPEG 13 cannot be loaded: ", dlerror(),  // NOLINT(concurrency-mt-unsafe)
                     "; install it with scripts/install-nvjpeg"));
  }
  TD_RETURN_IF_ERROR(CudaStatus(cudaSetDevice(device.ordinal)));
  std::unique_ptr<Nvjpeg> nvjpeg(new Nvjpeg(device, library));
  nvjpegHandle_t handle = nullptr;
  const auto create = [&](nvjpegBackend_t backend) {
    // By default nvJPEG upsamples chroma by repeating samples, which is further from libjpeg's
    // pixels.
    return NvjpegStatus(nvjpeg->functions_->create(
        backend, nullptr, nullptr, NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION, &handle));
  };
  nvjpeg->in_hardware_ = hardware && create(NVJPEG_BACKEND_HARDWARE).ok();
  if (!nvjpeg->in_hardware_) TD_RETURN_IF_ERROR(create(NVJPEG_BACKEND_HYBRID));
  nvjpeg->handle_ = {handle, nvjpeg->functions_->destroy};
  return nvjpeg;
}

// nvJPEG must agree on the size, since it is not told how much room there is for the pixels.
bool Nvjpeg::Takes(const engine::PhotoFile& photo) const {
  constexpr int32_t kLongestSide = 16384;
  int components = 0;
  nvjpegChromaSubsampling_t subsampling = NVJPEG_CSS_UNKNOWN;
  int widths[NVJPEG_MAX_COMPONENT] = {};
  int heights[NVJPEG_MAX_COMPONENT] = {};
  return functions_->image_info(handle_.get(), FileBytesOf(photo), photo.bytes.size(), &components,
                                &subsampling, widths, heights) == NVJPEG_STATUS_SUCCESS &&
         photo.stored_size == kernels::Size{widths[0], heights[0]} &&
         std::max(widths[0], heights[0]) <= kLongestSide &&
         photo.pixel_count() <= kMostPixelsAtOnce &&
         (subsampling == NVJPEG_CSS_444 || subsampling == NVJPEG_CSS_422 ||
          subsampling == NVJPEG_CSS_420 || subsampling == NVJPEG_CSS_GRAY);
}

size_t Nvjpeg::BatchLength(std::span<const Task> tasks) {
  constexpr int64_t kMostPhotosAtOnce = 32;
  int64_t count = 0;
  for (int64_t largest = 0; count < std::min(std::ssize(tasks), kMostPhotosAtOnce); ++count) {
    largest = std::max(largest, tasks[count].photo->pixel_count());
    if (largest * (count + 1) > kMostPixelsAtOnce) break;
  }
  return count;
}

// A new worker takes over 100 ms to make, so workers are kept unless they fail or together hold
// much of the memory.
absl::Status Nvjpeg::Decode(std::span<const Task> tasks) {
  TD_ASSIGN_OR_RETURN(std::unique_ptr<Worker> worker, TakeWorker());
  TD_RETURN_IF_ERROR(worker->Decode(tasks));
  if (reserved_ <= device_.budget().limit() / 8) {
    const MutexLock lock(mutex_);
    idle_.push_back(std::move(worker));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Nvjpeg::Worker>> Nvjpeg::TakeWorker() {
  TD_RETURN_IF_ERROR(CudaStatus(cudaSetDevice(device_.ordinal)));
  if (const MutexLock lock(mutex_); !idle_.empty()) {
    std::unique_ptr<Worker> worker = std::move(idle_.back());
    idle_.pop_back();
    return worker;
  }
  // Use a high priority. Otherwise the decoder's short kernels would wait behind a model's, and
  // leave the decoder idle.
  TD_ASSIGN_OR_RETURN(kernels::CudaStream stream, kernels::MakeStream(-1));
  nvjpegJpegState_t state = nullptr;
  TD_RETURN_IF_ERROR(NvjpegStatus(functions_->create_state(handle_.get(), &state)));
  return std::make_unique<Worker>(*this, std::move(stream), state);
}

}  // namespace tensord::server
