#pragma once

#include <vector>

#include "tensord/server/device/device.h"

namespace tensord::test {

// No request computes on the device while these are held.
inline std::vector<server::Lease> HoldEveryLane(server::Device& device) {
  static const server::Interrupt kNever;
  std::vector<server::Lease> held;
  while (server::Lease lane = device.lanes().TryAcquire(kNever)) {
    held.push_back(std::move(lane));
  }
  return held;
}

}  // namespace tensord::test
