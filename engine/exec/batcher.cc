#include "tensord/engine/exec/batcher.h"

#include <absl/cleanup/cleanup.h>

#include "tensord/kernels/device_loss.h"

namespace tensord::engine {
namespace {

using Clock = std::chrono::steady_clock;

// Indices of the programs, in the groups that are to run as one.
std::vector<std::vector<size_t>> Groups(const std::vector<std::optional<BatchKey>>& keys,
                                        int64_t max_items) {
  struct Open {
    size_t group = 0;
    int64_t room = 0;
  };
  std::vector<std::vector<size_t>> groups;
  std::map<std::string_view, Open> open;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (!keys[i]) {
      groups.push_back({i});
      continue;
    }
    Open& last = open[keys[i]->common];
    if (last.room < keys[i]->items) {
      last = {groups.size(), max_items};
      groups.emplace_back();
    }
    last.room -= keys[i]->items;
    groups[last.group].push_back(i);
  }
  return groups;
}

}  // namespace

struct Batcher::Waiter {
  const Program& program;
  const Interrupt& interrupt;
  const BatchKey key;
  FairQueue::Ticket ticket;
  const Clock::time_point arrival = Clock::now();
  std::optional<absl::StatusOr<Outcome>> outcome;
};

std::optional<BatchKey> Batcher::KeyOf(const Program& program, const Demand& demand) const {
  const auto gains_if_large = [](const PlannedStep& step) {
    return step.batching && step.batching->even_if_large;
  };
  if (max_items_ == 1 || (demand.large && std::ranges::none_of(program.steps, gains_if_large))) {
    return std::nullopt;
  }
  std::optional<BatchKey> key = BatchKey::Of(program);
  if (!key || key->items >= max_items_) return std::nullopt;
  return program.origin.Hold(std::ssize(key->common), "the plan").ok() ? key : std::nullopt;
}

absl::StatusOr<Outcome> Batcher::Run(Program& program, const Interrupt& interrupt) {
  const Demand demand = DemandOf(program, backend());
  if (Lease lane = device_.lanes().TryAcquire(interrupt, demand)) {
    return ExecuteAndPublish(std::move(lane), program, interrupt);
  }
  std::optional<BatchKey> key = KeyOf(program, demand);
  if (!key) return QueueAndExecute(device_, program, interrupt, demand);

  Waiter self = {program, interrupt, *std::move(key), {device_.lanes().queue(), demand}};
  {
    const MutexLock lock(mutex_);
    waiting_.push_back(&self);
  }
  absl::StatusOr<Lease> lane = device_.lanes().Await(self.ticket, interrupt);
  const std::vector<Waiter*> together = Leave(self, lane.ok() && *lane != nullptr);
  TD_RETURN_IF_ERROR(lane.status());
  if (together.size() > 1) {
    // Waking the others takes a while, so the next batch gets the lane first.
    const absl::Cleanup wake_others = [&] {
      if (self.outcome) lane->reset();
      for (Waiter* other : std::span(together).subspan(1)) other->ticket.Dismiss();
    };
    RunTogether(**lane, together);
  }
  if (self.outcome) return *std::move(self.outcome);

  if (*lane == nullptr) {
    Demand again = demand;
    again.admitted = true;
    TD_ASSIGN_OR_RETURN(*lane, device_.lanes().Acquire(interrupt, again));
  }
  const auto waited = Clock::now() - self.arrival;
  TD_ASSIGN_OR_RETURN(Outcome outcome, ExecuteAndPublish(*std::move(lane), program, interrupt));
  outcome.queue_time = waited;
  return outcome;
}

std::vector<Batcher::Waiter*> Batcher::Leave(Waiter& first, bool gather) {
  std::vector<Waiter*> together = {&first};
  int64_t room = gather ? max_items_ - first.key.items : 0;
  const MutexLock lock(mutex_);
  waiting_.remove(&first);
  for (Waiter* other : waiting_) {
    if (other->key.items > room || other->key.common != first.key.common) continue;
    if (!other->ticket.Withdraw()) continue;
    room -= other->key.items;
    together.push_back(other);
  }
  return together;
}

void Batcher::RunTogether(Lane& lane, std::span<Waiter* const> waiters) {
  const Interrupt all_gone = [waiters] {
    absl::Status status;
    for (const Waiter* waiter : waiters) {
      status = Check(waiter->interrupt);
      if (status.ok()) break;
    }
    return status;
  };
  const absl::Cleanup restore = [&] { lane.Begin(waiters[0]->interrupt); };
  if (!kernels::DeviceHealth().ok()) return;
  lane.Begin(all_gone);
  const Clock::time_point start = Clock::now();
  std::vector<BatchMember> members;
  for (const Waiter* waiter : waiters) members.push_back({waiter->program, waiter->key});
  absl::StatusOr<std::vector<Outcome>> outcomes = ExecuteBatch(lane, members);
  for (size_t i = 0; i < waiters.size(); ++i) {
    Waiter& waiter = *waiters[i];
    if (outcomes.ok()) {
      (*outcomes)[i].queue_time = start - waiter.arrival;
      waiter.outcome = std::move((*outcomes)[i]);
    } else if (!kernels::DeviceHealth().ok()) {
      waiter.outcome = LostWhileRunning(waiter.program.origin);
    }
  }
}

std::vector<absl::StatusOr<Outcome>> Batcher::RunAll(std::span<Program* const> programs,
                                                     const Interrupt& interrupt,
                                                     int64_t response_room) {
  std::vector<std::optional<BatchKey>> keys;
  for (const Program* program : programs)
    keys.push_back(KeyOf(*program, DemandOf(*program, backend())));

  const auto run_batch =
      [&](std::span<const size_t> group) -> absl::StatusOr<std::vector<Outcome>> {
    TD_RETURN_IF_ERROR(kernels::DeviceHealth());
    std::vector<BatchMember> members;
    for (const size_t i : group) members.push_back({*programs[i], *keys[i]});
    const Clock::time_point arrival = Clock::now();
    TD_ASSIGN_OR_RETURN(const Lease lane, device_.lanes().Acquire(
                                              interrupt, DemandOf(members[0].program, backend())));
    const auto waited = Clock::now() - arrival;
    TD_ASSIGN_OR_RETURN(auto batch, ExecuteBatch(*lane, members, response_room));
    for (Outcome& outcome : batch) outcome.queue_time = waited;
    return batch;
  };

  std::vector<absl::StatusOr<Outcome>> outcomes(programs.size());
  for (const std::vector<size_t>& group : Groups(keys, max_items_)) {
    absl::StatusOr<std::vector<Outcome>> batch;
    if (group.size() > 1) batch = run_batch(group);
    for (size_t member = 0; member < group.size(); ++member) {
      Program& program = *programs[group[member]];
      program.response_room = response_room;
      absl::StatusOr<Outcome>& outcome = outcomes[group[member]];
      outcome = batch.ok() ? std::move((*batch)[member]) : Run(program, interrupt);
      program.inputs.clear();  // The inputs may be the last references to replaced tensors.
      if (!outcome.ok()) continue;
      for (const Fetched& fetched : outcome->fetched) response_room -= fetched.tensor.spec.bytes();
    }
  }
  return outcomes;
}

}  // namespace tensord::engine
