// What the engine needs of a runtime that runs neural networks.
#pragma once

#include <map>

#include "tensord/core/tensor.h"
#include "tensord/kernels/context.h"

namespace tensord::engine {

// An input or output of a network. Its first axis is the batch, and -1 is any length.
struct Port {
  bool Accepts(const TensorSpec& spec) const {
    const auto fits = [](int64_t wanted, int64_t length) {
      return wanted == -1 || wanted == length;
    };
    return spec.dtype() == dtype && std::ranges::equal(shape, spec.shape(), fits);
  }

  std::string name;
  DType dtype;
  Shape shape;
};

// What a model's file says of itself.
struct NetworkDescription {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::map<std::string, std::string> metadata;
};

// A loaded model that has been warmed up. Thread-safe.
class Network {
 public:
  struct Facts {
    // The batch axis is -1 in every port. An output has no other variable axis.
    std::vector<Port> inputs;
    std::vector<Port> outputs;
    double nanoseconds_per_item = 0;  // As the warm-up measured it.
    std::string runtime;
    // The nodes that run on the CPU although another provider was requested.
    std::vector<std::string> cpu_nodes;
  };

  virtual ~Network() = default;

  virtual const Facts& facts() const = 0;
  // What it holds of the device's budget.
  virtual int64_t memory_bytes() const = 0;
  // The tensors fit the ports and have the same batch, and no queued work is using them. The
  // outputs are complete when it returns.
  virtual absl::Status Run(kernels::Context& context, std::span<const TensorView* const> inputs,
                           std::span<const TensorView* const> outputs) const = 0;
};

// It must outlive its networks. Thread-safe.
class ModelRuntime {
 public:
  // The inputs of a run with a batch of one.
  using Trial = std::vector<TensorSpec>;

  virtual ~ModelRuntime() = default;

  virtual absl::StatusOr<NetworkDescription> Describe(const std::string& path) = 0;
  // The network is warmed up with each trial, of which the largest should come first. An axis whose
  // length differs between the trials stays free, and the others are fixed.
  virtual absl::StatusOr<std::unique_ptr<Network>> Load(const std::string& path,
                                                        std::span<const Trial> trials) = 0;
};

class NetworkNames {
 public:
  virtual absl::StatusOr<std::shared_ptr<const Network>> Find(const std::string& name) const = 0;

 protected:
  ~NetworkNames() = default;
};

}  // namespace tensord::engine
