#pragma once

#include <vector>

#include "tensord/engine/device/device.h"

namespace tensord::test {

// No request computes on the device while these are held.
inline std::vector<engine::Lease> HoldEveryLane(engine::Device& device) {
  static const engine::Interrupt kNever;
  std::vector<engine::Lease> held;
  while (engine::Lease lane = device.lanes().TryAcquire(kNever)) {
    held.push_back(std::move(lane));
  }
  return held;
}

}  // namespace tensord::test
