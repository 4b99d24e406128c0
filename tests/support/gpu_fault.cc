// Preloaded into a real server. On SIGUSR1 it has the server's GPU context write to address 0.
#include <semaphore.h>

#include <csignal>
#include <iostream>
#include <thread>

#include "tensord/client/cuda_driver.h"

namespace tensord::test {
namespace {

using internal::CallCuda;

constexpr const char* kFaultyKernel = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .entry fault() {
  .reg .u64 %address;
  mov.u64 %address, 0;
  st.global.u64 [%address], %address;
  ret;
})";

absl::Status Fault() {
  void* context = nullptr;
  void* module = nullptr;
  void* kernel = nullptr;
  TD_RETURN_IF_ERROR(CallCuda("cuDevicePrimaryCtxRetain", &context, 0));
  TD_RETURN_IF_ERROR(CallCuda("cuCtxSetCurrent", context));
  TD_RETURN_IF_ERROR(CallCuda("cuModuleLoadData", &module, kFaultyKernel));
  TD_RETURN_IF_ERROR(CallCuda("cuModuleGetFunction", &kernel, module, "fault"));
  void* const none = nullptr;
  TD_RETURN_IF_ERROR(
      CallCuda("cuLaunchKernel", kernel, 1U, 1U, 1U, 1U, 1U, 1U, 0U, none, none, none));
  return CallCuda("cuCtxSynchronize");
}

sem_t signalled;

[[gnu::constructor]] void AwaitSignal() {
  sem_init(&signalled, 0, 0);
  std::signal(SIGUSR1, [](int /*signal*/) { sem_post(&signalled); });
  std::thread([] {
    while (sem_wait(&signalled) != 0) {
    }
    std::cerr << "injected: " + Fault().ToString() + "\n";
  }).detach();
}

}  // namespace
}  // namespace tensord::test
