#pragma once

#include <random>

#include <absl/strings/str_format.h>

#include "tensord/engine/exec/batcher.h"
#include "tensord/kernels/device_loss.h"
#include "tensord/server/models/host_decoder.h"
#include "tensord/server/models/model_table.h"
#include "tensord/server/state/cameras.h"
#include "tensord/server/state/periodic.h"
#include "tensord/server/state/region_table.h"
#include "tensord/server/state/registry.h"
#include "tensord/server/state/stored_programs.h"

namespace tensord::server {

// What a server holds, whichever protocol asks. Each part is thread-safe.
struct Runtime {
  Runtime(engine::Device& held, bool allow_shared_memory, int64_t max_batch,
          int64_t request_memory_limit, absl::Duration default_ttl = absl::InfiniteDuration())
      : device(held),
        request_memory(request_memory_limit),
        store(default_ttl, &lasting_memory),
        registry(held, &lasting_memory),
        regions(held.mapper(), allow_shared_memory),
        batcher(held, max_batch) {}

  // Whether to send it requests.
  bool ready() const { return !stopping && kernels::DeviceHealth().ok(); }
  const engine::PhotoDecoder& photo_decoder() const {
    if (gpu_decoder != nullptr) return *gpu_decoder;
    return host_decoder;
  }

  const std::string boot_id =
      absl::StrFormat("%08x%08x", std::random_device()(), std::random_device()());
  std::atomic<bool> stopping = false;
  std::atomic<int64_t> damaged_state_files = 0;
  engine::Device& device;
  engine::HostBudget request_memory;
  engine::HostBudget lasting_memory{request_memory, 0.5, "stored names and registered programs"};
  HostDecoder host_decoder{request_memory};
  std::unique_ptr<engine::PhotoDecoder> gpu_decoder;  // It is set before any request, or never.
  ModelTable models{device};
  Store store;
  Cameras cameras{device, store};
  Registry registry;
  RegionTable regions;
  engine::Batcher batcher;
  const std::jthread expirer =
      Every(std::chrono::milliseconds(250), [this] { store.RemoveExpired(); });
};

}  // namespace tensord::server
