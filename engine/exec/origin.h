#pragma once

#include "tensord/engine/device/fair_queue.h"
#include "tensord/engine/exec/host_budget.h"

namespace tensord::engine {

// The client that work is done for. The default is the server itself, whose memory is not counted.
struct Origin {
  // Counts host memory that is about to be allocated, until the request is answered.
  absl::Status Hold(int64_t bytes, const char* purpose) const {
    return charge != nullptr ? charge->Add(bytes, purpose) : absl::OkStatus();
  }
  HostBudget* budget() const { return charge != nullptr ? charge->budget() : nullptr; }

  ConnectionId connection = nullptr;
  Charge* charge = nullptr;
  bool stateless = false;  // The caller may repeat the request, and on another replica.
};

}  // namespace tensord::engine
