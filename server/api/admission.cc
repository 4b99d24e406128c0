#include "tensord/server/api/admission.h"

#include "tensord/server/monitor/log.h"

namespace tensord::server {

Admission::Pass::~Pass() {
  if (admission_ == nullptr) return;
  Vacate();
  const MutexLock lock(admission_->mutex_);
  if (--connection_->passes == 0) admission_->connections_.erase(id_);
}

engine::HostBudget& Admission::Pass::memory() const { return connection_->memory; }

void Admission::Pass::Vacate() {
  if (!pool_) return;
  const MutexLock lock(admission_->mutex_);
  --admission_->open_[*pool_];
  --connection_->open[*pool_];
  pool_.reset();
}

Admission::Pool Admission::PoolOf(const Method& method) {
  const bool unary = method.kind == Method::kUnary;
  if (method.access == Method::kHealth) return unary ? kOpenUnary : kOpenStreams;
  if (unary) return kUnary;
  return method.kind == Method::kStream ? kStreams : kTransfers;
}

absl::Status Admission::CheckAccess(const Arrival& arrival) const {
  if (arrival.method.access == Method::kHealth) return absl::OkStatus();
  if (options_.only_health_in_the_clear && !arrival.is_encrypted()) {
    return absl::UnauthenticatedError("this address answers only health checks");
  }
  if (options_.token) TD_RETURN_IF_ERROR(options_.token->Check(arrival.authorization));
  const bool changes = arrival.method.access == Method::kChanges;
  return changes && arrival.origin.stateless ? RefuseStateless() : absl::OkStatus();
}

absl::Status Admission::Admit(const Arrival& arrival, Pass& pass) {
  TD_RETURN_IF_ERROR(CheckAccess(arrival));
  const engine::ConnectionId id = arrival.origin.connection;
  const Pool pool = PoolOf(arrival.method);
  const auto [total, per_connection, calls] = kLimits[pool];
  const MutexLock lock(mutex_);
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
  const MutexLock lock(mutex_);
  return open_[pool] >= kLimits[pool].total;
}

Admission::Recorder Admission::RecorderFor(const Method& method) const {
  return [&method, count = options_.counter_for ? options_.counter_for(method.name) : nullptr](
             const absl::Status& status, std::chrono::nanoseconds time,
             absl::FunctionRef<std::string()> peer) {
    if (count) count(status.code(), time);
    const bool our_fault = absl::IsInternal(status) || absl::IsUnknown(status);
    const Severity severity = our_fault ? Severity::kError : Severity::kDebug;
    if (!Logs(severity)) return;
    Log(severity, absl::StrCat(method.name, " from ", peer(), ": ", status.ToString()),
        {{"method", method.name},
         {"peer", peer()},
         {"code", absl::StatusCodeToString(status.code())},
         {"microseconds", std::chrono::duration_cast<std::chrono::microseconds>(time).count()}});
  };
}

}  // namespace tensord::server
