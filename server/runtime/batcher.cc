#include "tensord/server/runtime/batcher.h"

#include <absl/cleanup/cleanup.h>

#include "tensord/kernels/device_loss.h"

namespace tensord::server {
namespace {

using Clock = std::chrono::steady_clock;

// Indices of the programs, in the groups that are to run as one.
std::vector<std::vector<size_t>> Groups(const std::vector<std::optional<MergeKey>>& keys,
                                        int64_t max_images) {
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
    Open& last = open[keys[i]->shared];
    if (last.room < keys[i]->images) {
      last = {groups.size(), max_images};
      groups.emplace_back();
    }
    last.room -= keys[i]->images;
    groups[last.group].push_back(i);
  }
  return groups;
}

}  // namespace

struct Batcher::Waiter {
  const Program& program;
  const Interrupt& interrupt;
  const MergeKey key;
  FairQueue::Ticket ticket;
  const Clock::time_point arrival = Clock::now();
  std::optional<absl::StatusOr<Outcome>> outcome;
};

std::optional<MergeKey> Batcher::KeyOf(const Program& program, const Demand& demand) const {
  if (max_images_ == 1 || demand.large) return std::nullopt;
  std::optional<MergeKey> key = MergeKey::Of(program);
  return key && key->images < max_images_ ? key : std::nullopt;
}

absl::StatusOr<Outcome> Batcher::Run(Program& program, const Interrupt& interrupt) {
  const Demand demand = DemandOf(program, backend());
  if (Lease lane = device_.lanes().TryAcquire(interrupt, demand)) {
    return ExecuteOn(std::move(lane), store_, program, interrupt);
  }
  std::optional<MergeKey> key = KeyOf(program, demand);
  if (!key) return Execute(device_, store_, program, interrupt, demand);

  Waiter self = {program, interrupt, *std::move(key), {device_.lanes().queue(), demand}};
  {
    const std::lock_guard lock(mutex_);
    waiting_.push_back(&self);
  }
  absl::StatusOr<Lease> lane = device_.lanes().Await(self.ticket, interrupt);
  const std::vector<Waiter*> together = Leave(self, lane.ok() && *lane != nullptr);
  TD_RETURN_IF_ERROR(lane.status());
  if (together.size() > 1) RunTogether(**lane, together);
  if (self.outcome) return *std::move(self.outcome);

  if (*lane == nullptr) {
    TD_ASSIGN_OR_RETURN(*lane, device_.lanes().Acquire(
                                   interrupt, {.admitted = true, .connection = demand.connection}));
  }
  const auto waited = Clock::now() - self.arrival;
  TD_ASSIGN_OR_RETURN(Outcome outcome, ExecuteOn(*std::move(lane), store_, program, interrupt));
  outcome.queue_time = waited;
  return outcome;
}

std::vector<Batcher::Waiter*> Batcher::Leave(Waiter& first, bool gather) {
  std::vector<Waiter*> together = {&first};
  int64_t room = gather ? max_images_ - first.key.images : 0;
  const std::lock_guard lock(mutex_);
  waiting_.remove(&first);
  for (Waiter* other : waiting_) {
    if (other->key.images > room || other->key.shared != first.key.shared) continue;
    if (!other->ticket.Withdraw()) continue;
    room -= other->key.images;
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
  const absl::Cleanup release = [&] {
    lane.Begin(waiters[0]->interrupt);
    for (Waiter* other : waiters.subspan(1)) other->ticket.Dismiss();
  };
  if (!kernels::DeviceHealth().ok()) return;
  lane.Begin(all_gone);
  const Clock::time_point start = Clock::now();
  std::vector<const Program*> programs;
  for (const Waiter* waiter : waiters) programs.push_back(&waiter->program);
  absl::StatusOr<std::vector<Outcome>> outcomes = RunMerged(lane, store_, programs);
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
  std::vector<std::optional<MergeKey>> keys;
  for (const Program* program : programs)
    keys.push_back(KeyOf(*program, DemandOf(*program, backend())));

  const auto run_merged =
      [&](std::span<const size_t> group) -> absl::StatusOr<std::vector<Outcome>> {
    std::vector<const Program*> members;
    for (const size_t i : group) members.push_back(programs[i]);
    const Clock::time_point arrival = Clock::now();
    TD_ASSIGN_OR_RETURN(const Lease lane,
                        device_.lanes().Acquire(interrupt, DemandOf(*members[0], backend())));
    const auto waited = Clock::now() - arrival;
    TD_ASSIGN_OR_RETURN(auto merged, RunMerged(*lane, store_, members, response_room));
    for (Outcome& outcome : merged) outcome.queue_time = waited;
    return merged;
  };

  std::vector<absl::StatusOr<Outcome>> outcomes(programs.size());
  for (const std::vector<size_t>& group : Groups(keys, max_images_)) {
    absl::StatusOr<std::vector<Outcome>> merged;
    if (group.size() > 1) merged = run_merged(group);
    for (size_t member = 0; member < group.size(); ++member) {
      Program& program = *programs[group[member]];
      program.response_room = response_room;
      absl::StatusOr<Outcome>& outcome = outcomes[group[member]];
      outcome = merged.ok() ? std::move((*merged)[member]) : Run(program, interrupt);
      program.values.clear();  // Its device memory.
      if (!outcome.ok()) continue;
      for (const Fetched& fetched : outcome->fetched) response_room -= fetched.tensor.spec.bytes();
    }
  }
  return outcomes;
}

}  // namespace tensord::server
