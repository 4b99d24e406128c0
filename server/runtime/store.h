#pragma once

#include <map>
#include <shared_mutex>

#include "tensord/core/tensor.h"
#include "tensord/kernels/context.h"

namespace tensord::server {

// Written once, before it is published. Its memory is freed with the last reference, so a request
// holds its references until its work on the device is complete.
struct StoredTensor {
  TensorSpec spec;
  std::shared_ptr<void> buffer;  // A reshaped tensor shares it.
};

using TensorRef = std::shared_ptr<const StoredTensor>;

struct NamedSpec {
  std::string name;
  TensorSpec spec;
};

// A name is 1 to 255 bytes without control characters.
absl::Status CheckName(const std::string& name);

// Binds names to tensors. Thread-safe. It must not outlive the device that holds the tensors.
class Store {
 public:
  // Sees the store at one moment. It holds up writers, so keep it briefly.
  class Snapshot {
   public:
    explicit Snapshot(const Store& store) : store_(store), lock_(store.mutex_) {}
    absl::StatusOr<TensorRef> Find(const std::string& name) const;

   private:
    const Store& store_;
    std::shared_lock<std::shared_mutex> lock_;
  };

  absl::StatusOr<TensorRef> Find(const std::string& name) const {
    return Snapshot(*this).Find(name);
  }
  std::vector<NamedSpec> List(const std::string& prefix) const;
  int64_t size() const;

  // Binds all the names at once. Of equal names, the last wins.
  void Publish(std::vector<std::pair<std::string, TensorRef>> tensors);
  absl::Status Remove(const std::string& name);

 private:
  mutable std::shared_mutex mutex_;
  std::map<std::string, TensorRef> tensors_;
};

}  // namespace tensord::server
