#pragma once

#include <random>

#include <absl/strings/str_format.h>

#include "tensord/kernels/device_loss.h"
#include "tensord/server/runtime/batcher.h"
#include "tensord/server/runtime/periodic.h"
#include "tensord/server/runtime/region_table.h"
#include "tensord/server/runtime/registry.h"

namespace tensord::server {

// What a server holds, whichever protocol asks. Each part is thread-safe.
struct Runtime {
  Runtime(Device& held, bool allow_shared_memory, int64_t max_batch, int64_t request_memory_limit,
          absl::Duration default_ttl = absl::InfiniteDuration())
      : device(held),
        request_memory(request_memory_limit),
        store(default_ttl, &lasting_memory),
        registry(held, &lasting_memory),
        regions(held.mapper(), allow_shared_memory),
        batcher(held, store, max_batch) {}

  // Whether to send it requests.
  bool ready() const { return !stopping && kernels::DeviceHealth().ok(); }

  const std::string boot_id =
      absl::StrFormat("%08x%08x", std::random_device()(), std::random_device()());
  std::atomic<bool> stopping = false;
  std::atomic<int64_t> damaged_state_files = 0;
  Device& device;
  HostBudget request_memory;
  HostBudget lasting_memory{request_memory, 0.5, "stored names and registered programs"};
  Store store;
  Registry registry;
  RegionTable regions;
  Batcher batcher;
  const std::jthread expirer =
      Every(std::chrono::milliseconds(250), [this] { store.RemoveExpired(); });
};

}  // namespace tensord::server
