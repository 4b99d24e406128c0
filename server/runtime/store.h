#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <shared_mutex>

#include <absl/time/clock.h>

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

struct Binding {
  bool expired() const { return expiry != absl::InfiniteFuture() && expiry <= absl::Now(); }

  TensorRef tensor;
  absl::Time expiry = absl::InfiniteFuture();
  bool persistent = false;
};

using Bindings = std::map<std::string, Binding>;

// Where persistent tensors outlast the process. One thread at a time calls it.
class Shelf {
 public:
  virtual ~Shelf() = default;
  virtual absl::Status Save(const Bindings& bindings) = 0;
  virtual absl::Status Erase(const std::string& name) = 0;
};

struct Lifetime {
  std::optional<absl::Duration> ttl;
  bool persistent = false;
};

// Binds names to tensors. Thread-safe. It must not outlive the device that holds the tensors.
class Store {
 public:
  static constexpr size_t kMaxTensors = 1'000'000;

  // Sees the store at one moment. It holds up writers, so keep it briefly.
  class Snapshot {
   public:
    explicit Snapshot(const Store& store) : store_(store), lock_(store.mutex_) {}
    absl::StatusOr<Binding> Stat(const std::string& name) const;
    absl::StatusOr<TensorRef> Find(const std::string& name) const;

   private:
    const Store& store_;
    std::shared_lock<std::shared_mutex> lock_;
  };

  // `default_ttl` is for the tensors that have none and are not persistent.
  explicit Store(absl::Duration default_ttl = absl::InfiniteDuration())
      : default_ttl_(default_ttl) {}

  // Before any other call. `saved` are those that are on the shelf.
  void Attach(std::unique_ptr<Shelf> shelf, Bindings saved);
  absl::Status CheckCanPersist() const;

  absl::StatusOr<TensorRef> Find(const std::string& name) const {
    return Snapshot(*this).Find(name);
  }
  Bindings List(const std::string& prefix) const;
  int64_t size() const;

  // Binds all the names at once. Of equal names, the last wins. A name stays persistent until it is
  // removed, and a change to such a name is on the shelf before anyone sees it.
  absl::Status Publish(std::vector<std::pair<std::string, TensorRef>> tensors,
                       const Lifetime& lifetime = {});
  absl::Status Remove(const std::string& name);
  // Frees the expired tensors, which nobody can find any more.
  void RemoveExpired();

 private:
  absl::Status PublishToShelf(Bindings& bindings, const Lifetime& lifetime);
  // Needs shelf_mutex_.
  void RemoveIfExpired(const std::string& name);

  // These need mutex_. Bind() leaves the old tensors in `bindings`, to be freed after the lock.
  bool IsPersistent(const std::string& name) const;
  absl::Status CheckRoom(const Bindings& bindings) const;
  void Bind(Bindings& bindings);

  const absl::Duration default_ttl_;
  std::unique_ptr<Shelf> shelf_;
  // Taken before mutex_, and held through any change to a persistent name. Readers and the writers
  // of other names never wait for the disk.
  std::mutex shelf_mutex_;
  mutable std::shared_mutex mutex_;
  Bindings bindings_;
  absl::Time first_expiry_ = absl::InfiniteFuture();  // Or earlier.
};

}  // namespace tensord::server
