// What a kernel gets from its caller: a stream and memory. Work whose length depends on the data is
// done in phases. After each phase the host waits for the device, and decides whether to go on.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <absl/container/inlined_vector.h>

#include "tensord/core/status.h"
#include "tensord/kernels/portable.h"

struct CUstream_st;
struct cublasContext;

namespace tensord::kernels {

enum class Backend { kCpu, kCuda };

// Guard calls to CUDA code with `if constexpr (kCudaBuilt)`, so that a CPU-only build links.
inline constexpr bool kCudaBuilt = TENSORD_WITH_CUDA;

inline constexpr int kMaxImages = 65535;

// A bad value that a kernel found in its data. The host checks it after all the work is done.
struct DataFault {
  TD_PORTABLE void Raise(int64_t culprit) {
    value = culprit;
    raised = true;
  }

  int64_t value;
  bool raised;
};

// The most steps that a program may have.
inline constexpr int kMaxSteps = 1024;

// What suppression reports to the host about one image, on request.
struct ImageNote {
  static constexpr uint32_t kOddityBits = 0x3FF;

  // A tally's Oddity flags in kOddityBits, and the leading bits of its highest score above them.
  uint32_t findings;
  int32_t survivors;  // Exceeds the result's rows if they were too few.
};

// What a phase tells the host. The device writes it; read it after Context::FinishPhase.
struct PhaseReport {
  uint32_t fault;       // Nonzero if the data held a bad value; each kernel has its own codes.
  uint32_t unfinished;  // Nonzero if another phase is needed.
  uint32_t candidates[kMaxImages];
  DataFault data_faults[kMaxSteps];  // The executor gives one to each op that asks.
  ImageNote notes[kMaxImages];
};

class Allocator {
 public:
  virtual ~Allocator() = default;
  virtual void Free(void* data, int64_t bytes) = 0;
};

struct BufferDeleter {
  Allocator* allocator = nullptr;
  int64_t bytes = 0;

  void operator()(void* data) const { allocator->Free(data, bytes); }
};

// Device memory. It is released in stream order, so it may be dropped while work that was queued
// on the same stream still uses it.
using Buffer = std::unique_ptr<void, BufferDeleter>;

// A CUDA kernel and all that it is launched with. launch.cuh makes them.
struct KernelLaunch {
  bool operator==(const KernelLaunch&) const = default;

  const void* kernel = nullptr;
  std::array<uint32_t, 3> blocks = {};
  std::array<uint32_t, 3> threads = {};
  uint32_t shared_bytes = 0;
  bool early = false;  // The kernel may start while the previous kernel still runs.
  std::string arguments;
  absl::InlinedVector<int, 8> offsets;  // Of each argument.
};

class Context {
 public:
  static constexpr int64_t kAlignment = 256;
  static constexpr int64_t kZeroedBytes = 65536;
  static constexpr uint32_t kUnmarked = UINT32_MAX;

  virtual ~Context() = default;

  virtual Backend backend() const = 0;
  // Null on the CPU. Do not cache the result: each call first launches any kernels that are held
  // back, which keeps the caller's next operation in order with them.
  virtual CUstream_st* stream() = 0;
  // Queues a kernel on that stream. A failure to launch it may be reported by a later call.
  virtual absl::Status Enqueue(const KernelLaunch& /*launch*/) {
    return absl::InternalError("a CUDA kernel needs a GPU");
  }

  // A cuBLAS handle on the context's stream. Do not cache it, for the same reason as stream().
  virtual absl::StatusOr<cublasContext*> Blas() { return nullptr; }

  // Aligned to kAlignment, with arbitrary contents. Thread-safe.
  virtual absl::StatusOr<Buffer> Allocate(int64_t bytes) = 0;
  // Queues a copy from host memory. The caller may reuse pageable memory as soon as this returns,
  // and pinned memory when the phase has finished.
  virtual absl::Status Upload(void* destination, const void* source, int64_t bytes) = 0;

  // kZeroedBytes of zeroed device memory, which a kernel must leave zeroed. It saves short kernels
  // a launch to clear their counters. Null on the CPU.
  virtual void* zeroed() = 0;
  virtual PhaseReport& report() = 0;

  // An error once the caller has cancelled or its deadline has passed. Thread-safe.
  virtual absl::Status CheckInterrupt() const = 0;
  // Waits for the queued work, then checks for an interrupt.
  absl::Status FinishPhase() { return FinishStep(); }
  // The implementation of FinishPhase(). It keeps its name from the first release.
  virtual absl::Status FinishStep() = 0;
  // Like FinishPhase(), for a phase whose last kernel overwrites each of `marks`, which are in the
  // report and hold kUnmarked, after all its other writes. Polling the marks is a few microseconds
  // faster than waiting for the stream.
  virtual absl::Status FinishMarkedPhase(std::span<const uint32_t> /*marks*/) {
    return FinishPhase();
  }
};

// Several temporary arrays in one allocation, which lasts as long as this object.
class Scratch {
 public:
  // Allocate() will point `array` at `count` elements.
  template <typename T>
  Scratch& Add(T*& array, int64_t count) {
    arrays_.push_back({&array, bytes_, [](void* slot, void* data) {
                         *static_cast<T**>(slot) = static_cast<T*>(data);
                       }});
    bytes_ += RoundUp(count * static_cast<int64_t>(sizeof(T)), Context::kAlignment);
    return *this;
  }

  absl::Status Allocate(Context& context) {
    TD_ASSIGN_OR_RETURN(buffer_, context.Allocate(bytes_));
    for (const Array& array : arrays_) {
      array.assign(array.slot, static_cast<char*>(buffer_.get()) + array.offset);
    }
    return absl::OkStatus();
  }

 private:
  struct Array {
    void* slot;
    int64_t offset;
    void (*assign)(void* slot, void* data);
  };

  absl::InlinedVector<Array, 16> arrays_;
  int64_t bytes_ = 0;
  Buffer buffer_;
};

// Makes `values`, one for all or one each, readable by kernels for as long as `storage` lives.
template <typename T>
absl::StatusOr<Lookup<T>> MakeLookup(Context& context, const std::vector<T>& values,
                                     Buffer& storage) {
  if (values.size() <= 1) return Lookup<T>{.common = values.empty() ? T{} : values[0]};
  const auto bytes = static_cast<int64_t>(values.size() * sizeof(T));
  TD_ASSIGN_OR_RETURN(storage, context.Allocate(bytes));
  TD_RETURN_IF_ERROR(context.Upload(storage.get(), values.data(), bytes));
  return Lookup<T>{.table = static_cast<const T*>(storage.get())};
}

// Names from the first release.
using StepReport = PhaseReport;

}  // namespace tensord::kernels
