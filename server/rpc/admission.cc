#include "tensord/server/rpc/admission.h"

namespace tensord::server {

Admission::Pass::~Pass() {
  if (admission_ == nullptr) return;
  Vacate();
  const std::lock_guard lock(admission_->mutex_);
  if (--connection_->passes == 0) admission_->connections_.erase(id_);
}

HostBudget& Admission::Pass::memory() const { return connection_->memory; }

void Admission::Pass::Vacate() {
  if (!pool_) return;
  const std::lock_guard lock(admission_->mutex_);
  --admission_->open_[*pool_];
  --connection_->open[*pool_];
  pool_.reset();
}

absl::Status Admission::Admit(ConnectionId id, Pool pool, Pass& pass) {
  const auto [total, per_connection, calls] = kLimits[pool];
  const std::lock_guard lock(mutex_);
  if (open_[pool] >= total) {
    return absl::ResourceExhaustedError(
        absl::StrCat("at most ", total, " ", calls, " can be open"));
  }
  Connection& connection = connections_.try_emplace(id, memory_).first->second;
  if (connection.open[pool] >= per_connection) {
    return absl::ResourceExhaustedError(
        absl::StrCat("at most ", per_connection, " ", calls, " can be open on one connection"));
  }
  ++open_[pool];
  ++connection.open[pool];
  ++connection.passes;
  pass.admission_ = this;
  pass.id_ = id;
  pass.connection_ = &connection;
  pass.pool_ = pool;
  return absl::OkStatus();
}

bool Admission::IsFull(Pool pool) const {
  const std::lock_guard lock(mutex_);
  return open_[pool] >= kLimits[pool].total;
}

}  // namespace tensord::server
