#pragma once

#include <map>
#include <optional>
#include <set>

#include <absl/container/inlined_vector.h>
#include <absl/time/clock.h>

#include "tensord/core/mutex.h"
#include "tensord/engine/exec/names.h"
#include "tensord/engine/exec/origin.h"
#include "tensord/v1/tensor.pb.h"

namespace tensord::server {

struct Binding {
  bool expired() const { return expiry != absl::InfiniteFuture() && expiry <= absl::Now(); }

  engine::TensorRef tensor;
  absl::Time expiry = absl::InfiniteFuture();
  bool persistent = false;
  int64_t version = 0;
};

using Bindings = std::map<std::string, Binding>;

v1::TensorInfo InfoOf(const std::string& name, const Binding& binding);

// Where persistent tensors outlast the process. One thread at a time calls it.
class PersistentStorage {
 public:
  virtual ~PersistentStorage() = default;
  // After an interrupt, nothing has changed.
  virtual absl::Status Save(const Bindings& bindings, const engine::Interrupt& interrupt) = 0;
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
  engine::Interrupt interrupt;
  engine::Demand demand;  // For its place in the queue for the disk.
};

// Binds names to tensors. Thread-safe. It must not outlive the device that holds the tensors.
class Store {
 public:
  static constexpr size_t kMaxTensors = 1'000'000;
  // How many changes may wait for the disk, not counting those whose Demand is `admitted`.
  static constexpr int kMaxWaitingChanges = 1024;

  // Sees the store at one moment. It holds up writers, so keep it briefly.
  class Snapshot final : public engine::TensorNames {
   public:
    explicit Snapshot(const Store& store) : store_(store), lock_(store.mutex_) {}
    absl::StatusOr<Binding> Stat(const std::string& name) const;
    absl::StatusOr<engine::TensorRef> Find(const std::string& name) const override;

   private:
    const Store& store_;
    std::shared_lock<std::shared_mutex> lock_;
  };

  // `default_ttl` is for the tensors that have none and are not persistent. The names' host memory
  // is counted in `budget`.
  explicit Store(absl::Duration default_ttl = absl::InfiniteDuration(),
                 engine::HostBudget* budget = nullptr);

  // Before any other call. `saved` are those that the storage has.
  void Attach(std::unique_ptr<PersistentStorage> storage, Bindings saved);
  absl::Status CheckCanPersist() const;

  absl::StatusOr<engine::TensorRef> Find(const std::string& name) const {
    return Snapshot(*this).Find(name);
  }
  // `origin` is charged for the copy, and for a response that lists it.
  absl::StatusOr<Bindings> List(const std::string& prefix, const engine::Origin& origin = {}) const;
  int64_t size() const;

  // These let a caller refuse a change before doing its work. The checks are repeated when the
  // change is made.
  absl::Status CheckVersions(const Versions& versions) const;
  absl::Status CheckRoomFor(const std::string& name) const;

  // Binds all the names at once, under one new version, and returns their bindings. Of equal names,
  // the last wins. A name stays persistent until it is removed, and keeps its expiry unless
  // `lifetime` says otherwise. A change to such a name is saved before anyone sees it.
  absl::StatusOr<Bindings> Publish(engine::NamedTensors tensors, const Lifetime& lifetime = {},
                                   const Conditions& conditions = {});
  absl::Status Remove(const std::string& name, const Conditions& conditions = {});
  // Frees the expired tensors, which nobody can find any more.
  void RemoveExpired();

 private:
  using Node = Bindings::node_type;
  using Replaced = absl::InlinedVector<engine::TensorRef, 4>;

  absl::StatusOr<Bindings> PublishPersistently(Bindings bindings, const Lifetime& lifetime,
                                               const Conditions& conditions);
  // The caller must hold the slot of `disk_`.
  void RemoveIfExpired(const std::string& name);

  const Binding* PersistentBinding(const std::string& name) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  bool NeedsDisk(const std::string& name) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::Status CompareVersions(const Versions& versions) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::Status CheckConditions(const Conditions& conditions) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::Status CheckRoom(const Bindings& bindings) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // Checks that the change may be made, and gives it its version.
  absl::Status Approve(Bindings& bindings, const Conditions& conditions)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Bind() and Unbind() return the old tensors, for the caller to free after releasing the lock.
  Replaced Bind(const Bindings& bindings) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Node Unbind(Bindings::iterator entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const absl::Duration default_ttl_;
  std::unique_ptr<PersistentStorage> storage_;
  // The queue for the disk. Its single slot is taken before mutex_, and held throughout any change
  // to a persistent name. Readers, and writers of other names, never wait for the disk.
  engine::FairQueue disk_;
  mutable SharedMutex mutex_;
  Bindings bindings_ ABSL_GUARDED_BY(mutex_);
  // The names that the change now being saved will bind, or whose versions it depends on. Other
  // changes to these names also wait for the disk, and so come after that change.
  std::set<std::string> claimed_ ABSL_GUARDED_BY(mutex_);
  engine::Charge names_ ABSL_GUARDED_BY(mutex_);
  int64_t last_version_ ABSL_GUARDED_BY(mutex_) = 0;
  // No tensor expires before this time.
  absl::Time first_expiry_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
};

}  // namespace tensord::server
