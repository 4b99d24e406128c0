#pragma once

#include <algorithm>
#include <chrono>

#include "tensord/engine/exec/names.h"
#include "tensord/engine/models/stage_times.h"

namespace tensord::engine {

struct NamedSpec {
  std::string name;
  TensorSpec spec;
};

struct Fetched {
  std::string name;
  HostTensor tensor;  // Padded rows are cut to the longest count.
};

// What running a program gave.
struct Outcome {
  // Null if nothing was fetched under that name.
  HostTensor* Find(std::string_view name) {
    const auto found = std::ranges::find(fetched, name, &Fetched::name);
    return found != fetched.end() ? &found->tensor : nullptr;
  }

  std::vector<Fetched> fetched;
  // The outputs that went to windows or to the caller's memory, with the shapes that a fetch would
  // give them. A window holds the trimmed rows, while the caller's memory keeps its padding.
  std::vector<NamedSpec> written;
  std::vector<std::string> warnings;
  NamedTensors to_store;  // Until they are published.
  std::vector<NamedSpec> stored;
  int64_t stored_version = 0;
  int replayed_steps = 0;
  int batched_requests = 1;
  std::chrono::nanoseconds queue_time{};
  std::chrono::nanoseconds copy_time{};
  std::chrono::nanoseconds fetch_time{};  // The part of copy_time that is after the compute.
  std::chrono::nanoseconds compute_time{};
  StageTimes stage_times;
};

}  // namespace tensord::engine
