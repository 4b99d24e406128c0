#include "tensord/client/shared_region.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <array>
#include <random>

#include <absl/cleanup/cleanup.h>

#include "tensord/client/cuda_driver.h"
#include "tensord/core/descriptor.h"

namespace tensord {

struct SharedRegion::State {
  ~State() {
    if (registered) {
      client.UnregisterRegion(name, {.timeout = std::chrono::seconds(1)}).IgnoreError();
    }
    if (!mapped.empty()) munmap(mapped.data(), mapped.size());
  }

  // Creates a POSIX shared memory object and locks it. The lock tells the server that this process
  // is alive. For system memory, the object also holds the data. It is unlinked as soon as the
  // server has opened it.
  absl::Status Register(v1::RegisterRegionRequest request, const CallOptions& options) {
    if (request.length() < 1) return Invalid("bytes: expected 1 or more, got ", request.length());
    std::random_device random;
    name = absl::StrCat("tensord.", absl::Hex(uint64_t{random()} << 32 | random()));
    const std::string key = "/" + name;
    object = FileDescriptor(shm_open(key.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600));
    if (object.get() < 0) return absl::ErrnoToStatus(errno, "creating shared memory");
    const absl::Cleanup unlink = [&] { shm_unlink(key.c_str()); };
    if (fchmod(object.get(), 0660) != 0 || flock(object.get(), LOCK_SH) != 0) {
      return absl::ErrnoToStatus(errno, "creating shared memory");
    }
    if (!request.has_cuda_handle()) {
      TD_RETURN_IF_ERROR(Map(request.length()));
      request.set_system_key(key);
    }
    request.set_name(name);
    request.set_owner_key(key);
    TD_RETURN_IF_ERROR(client.RegisterRegion(request, options));
    registered = true;
    return absl::OkStatus();
  }

  absl::Status Map(int64_t bytes) {
    const std::string what = absl::StrCat("taking ", BytesText(bytes), " of /dev/shm");
    // Allocate the pages now. Touching a sparse page would raise SIGBUS once /dev/shm is full.
    if (const int error = posix_fallocate(object.get(), 0, bytes)) {
      return absl::ErrnoToStatus(error, what);
    }
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, object.get(), 0);
    if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, what);
    mapped = {static_cast<char*>(data), static_cast<size_t>(bytes)};
    return absl::OkStatus();
  }

  const Client client;
  std::string name;
  FileDescriptor object;
  std::span<char> mapped;
  bool registered = false;
};

absl::StatusOr<SharedRegion> SharedRegion::Create(const Client& client, int64_t bytes,
                                                  const CallOptions& options) {
  v1::RegisterRegionRequest request;
  request.set_length(bytes);
  auto state = std::make_unique<State>(client);
  TD_RETURN_IF_ERROR(state->Register(std::move(request), options));
  return SharedRegion(std::move(state));
}

absl::StatusOr<SharedRegion> SharedRegion::ShareCuda(const Client& client, void* device_memory,
                                                     int64_t bytes, const CallOptions& options) {
  // A handle stands for a whole allocation.
  const auto address = reinterpret_cast<uint64_t>(device_memory);
  uint64_t base = 0;
  size_t allocated = 0;
  std::array<char, 64> handle = {};
  TD_RETURN_IF_ERROR(internal::CallCuda("cuMemGetAddressRange_v2", &base, &allocated, address));
  TD_RETURN_IF_ERROR(internal::CallCuda("cuIpcGetMemHandle", handle.data(), base));
  v1::RegisterRegionRequest request;
  request.set_cuda_handle(handle.data(), handle.size());
  request.set_offset(static_cast<int64_t>(address - base));
  request.set_length(bytes);
  auto state = std::make_unique<State>(client);
  TD_RETURN_IF_ERROR(state->Register(std::move(request), options));
  return SharedRegion(std::move(state));
}

SharedRegion::SharedRegion(std::unique_ptr<State> state) : state_(std::move(state)) {}
SharedRegion::~SharedRegion() = default;
SharedRegion::SharedRegion(SharedRegion&&) noexcept = default;
SharedRegion& SharedRegion::operator=(SharedRegion&&) noexcept = default;

const std::string& SharedRegion::name() const { return state_->name; }
std::span<char> SharedRegion::host_memory() const { return state_->mapped; }

v1::Operand SharedRegion::Operand(const TensorSpec& spec, int64_t offset) const {
  v1::Operand operand;
  v1::SharedTensor& tensor = *operand.mutable_shared();
  tensor.set_region(name());
  tensor.set_offset(offset);
  tensor.set_dtype(static_cast<v1::DType>(spec.dtype()));
  tensor.mutable_shape()->Add(spec.shape().begin(), spec.shape().end());
  return operand;
}

v1::Window SharedRegion::Window(int64_t offset, int64_t length) const {
  v1::Window window;
  window.set_region(name());
  window.set_offset(offset);
  window.set_length(length);
  return window;
}

}  // namespace tensord
