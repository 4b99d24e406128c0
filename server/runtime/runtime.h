#pragma once

#include "tensord/server/runtime/batcher.h"
#include "tensord/server/runtime/region_table.h"
#include "tensord/server/runtime/registry.h"

namespace tensord::server {

// What a server holds, whichever protocol asks. Each part is thread-safe.
struct Runtime {
  Runtime(Device& held, bool allow_shared_memory, int64_t max_batch)
      : device(held),
        registry(held),
        regions(held.mapper(), allow_shared_memory),
        batcher(held, store, max_batch) {}

  Device& device;
  Store store;
  Registry registry;
  RegionTable regions;
  Batcher batcher;
};

}  // namespace tensord::server
