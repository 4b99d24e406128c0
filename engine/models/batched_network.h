// A network that has a session for each of a few batch sizes, since a GPU plans each convolution
// again when a shape changes. It runs a batch of any length in parts of those sizes.
#pragma once

#include <absl/functional/function_ref.h>

#include "tensord/engine/device/device.h"
#include "tensord/engine/models/network.h"
#include "tensord/engine/models/session.h"

namespace tensord::engine {

struct NetworkPlan {
  // The inputs are as InputsOfTrials() gives them. The outputs' shapes are learnt in the warm-up.
  Network::Facts facts;
  std::span<const ModelRuntime::Trial> trials;
  // In ascending order. Only the first size must load. Later sizes are dropped once they would take
  // too much memory or time.
  std::vector<int64_t> batch_sizes;
  bool graphs = true;
};

// The declared inputs, with the lengths that all the trials agree on.
absl::StatusOr<std::vector<Port>> InputsOfTrials(std::vector<Port> inputs,
                                                 std::span<const ModelRuntime::Trial> trials);

// The size that `input` fixes, or else the powers of two up to `most`.
std::vector<int64_t> BatchSizesFor(const Port& input, int64_t most);

using SessionOpener = absl::FunctionRef<absl::StatusOr<std::unique_ptr<Session>>(int64_t batch)>;

absl::StatusOr<std::unique_ptr<Network>> LoadBatchedNetwork(Device& device, NetworkPlan plan,
                                                            SessionOpener open);

}  // namespace tensord::engine
