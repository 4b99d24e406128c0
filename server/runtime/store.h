#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <shared_mutex>

#include <absl/time/clock.h>

#include "tensord/core/tensor.h"
#include "tensord/kernels/context.h"
#include "tensord/server/runtime/origin.h"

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
  int64_t version = 0;
};

using Bindings = std::map<std::string, Binding>;

// Where persistent tensors outlast the process. One thread at a time calls it.
class Shelf {
 public:
  virtual ~Shelf() = default;
  // After an interrupt, nothing has changed.
  virtual absl::Status Save(const Bindings& bindings, const Interrupt& interrupt) = 0;
  virtual absl::Status Erase(const std::string& name) = 0;
};

struct Lifetime {
  std::optional<absl::Duration> ttl;
  bool persistent = false;
};

// The versions that names must have. 0 is that of a name without a tensor.
using Versions = std::map<std::string, int64_t>;

// What must hold at the moment when a change is made.
struct Conditions {
  Versions versions;
  Interrupt interrupt;
  Demand demand;  // For its place in the queue for the disk.
};

// Binds names to tensors. Thread-safe. It must not outlive the device that holds the tensors.
class Store {
 public:
  static constexpr size_t kMaxTensors = 1'000'000;
  // Changes that may wait for the disk, not counting those that were admitted.
  static constexpr int kMaxWaitingChanges = 1024;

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

  // `default_ttl` is for the tensors that have none and are not persistent. The names' host memory
  // is counted in `budget`.
  explicit Store(absl::Duration default_ttl = absl::InfiniteDuration(),
                 HostBudget* budget = nullptr);

  // Before any other call. `saved` are those that are on the shelf.
  void Attach(std::unique_ptr<Shelf> shelf, Bindings saved);
  absl::Status CheckCanPersist() const;

  absl::StatusOr<TensorRef> Find(const std::string& name) const {
    return Snapshot(*this).Find(name);
  }
  // `origin` is charged for the copy, and for a response that lists it.
  absl::StatusOr<Bindings> List(const std::string& prefix, const Origin& origin = {}) const;
  int64_t size() const;

  // To refuse a change before its work is done. They are checked again when it is made.
  absl::Status CheckVersions(const Versions& versions) const;
  absl::Status CheckRoomFor(const std::string& name) const;

  // Binds all the names at once, under one new version, and returns their bindings. Of equal names,
  // the last wins. A name stays persistent until it is removed, and keeps its expiry unless
  // `lifetime` says otherwise. A change to such a name is on the shelf before anyone sees it.
  absl::StatusOr<Bindings> Publish(std::vector<std::pair<std::string, TensorRef>> tensors,
                                   const Lifetime& lifetime = {},
                                   const Conditions& conditions = {});
  absl::Status Remove(const std::string& name, const Conditions& conditions = {});
  // Frees the expired tensors, which nobody can find any more.
  void RemoveExpired();

 private:
  using Node = Bindings::node_type;

  absl::StatusOr<Bindings> PublishToShelf(Bindings bindings, const Lifetime& lifetime,
                                          const Conditions& conditions);
  // Needs the disk's slot.
  void RemoveIfExpired(const std::string& name);

  // These need mutex_. The old tensors that they return are to be freed after the lock.
  const Binding* PersistentBinding(const std::string& name) const;
  bool NeedsDisk(const std::string& name) const;
  absl::Status CompareVersions(const Versions& versions) const;
  absl::Status CheckConditions(const Conditions& conditions) const;
  absl::Status CheckRoom(const Bindings& bindings) const;
  // Checks that the change may be made, and gives it its version.
  absl::Status Approve(Bindings& bindings, const Conditions& conditions);
  std::vector<TensorRef> Bind(const Bindings& bindings);
  Node Unbind(Bindings::iterator entry);

  const absl::Duration default_ttl_;
  std::unique_ptr<Shelf> shelf_;
  // Its one slot is taken before mutex_, and held through any change to a persistent name. Readers
  // and the writers of other names never wait for the disk.
  FairQueue disk_;
  mutable std::shared_mutex mutex_;
  Bindings bindings_;
  // What the change that is being saved will bind, or depends on. Other changes to these names wait
  // for the disk too, and so come after it.
  std::set<std::string> claimed_;
  Charge names_;
  int64_t last_version_ = 0;
  absl::Time first_expiry_ = absl::InfiniteFuture();  // Or earlier.
};

}  // namespace tensord::server
