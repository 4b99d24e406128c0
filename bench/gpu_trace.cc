// Records when each kernel and copy of a process runs on the GPU, for timeline.py. CUDA loads this
// library if CUDA_INJECTION64_PATH names it. Each line of the file TENSORD_GPU_TRACE then has a
// start and an end in nanoseconds, and a name.
#include <cupti.h>

#include <cstdlib>
#include <fstream>

namespace {

constexpr size_t kBufferBytes = 1 << 20;

void LendBuffer(uint8_t** buffer, size_t* bytes, size_t* most_records) {
  *buffer = new uint8_t[kBufferBytes];
  *bytes = kBufferBytes;
  *most_records = 0;
}

void WriteBuffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*bytes*/,
                 size_t used) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  std::ofstream trace(std::getenv("TENSORD_GPU_TRACE"), std::ios::app);
  CUpti_Activity* record = nullptr;
  while (cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
    if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
      const auto& copy = *reinterpret_cast<const CUpti_ActivityMemcpy6*>(record);
      const bool upload = copy.copyKind == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
      trace << copy.start << ' ' << copy.end << (upload ? " upload\n" : " copy\n");
    } else {
      const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel10*>(record);
      trace << kernel.start << ' ' << kernel.end << ' ' << kernel.name << '\n';
    }
  }
  delete[] buffer;
}

}  // namespace

// Each thread has a buffer, which is written when it is full and when the process exits.
extern "C" __attribute__((visibility("default"))) int InitializeInjection() {
  return static_cast<int>(
      cuptiActivityRegisterCallbacks(LendBuffer, WriteBuffer) == CUPTI_SUCCESS &&
      cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) == CUPTI_SUCCESS &&
      cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY) == CUPTI_SUCCESS &&
      std::atexit([] { cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); }) == 0);
}
