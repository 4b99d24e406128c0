#include "tensord/engine/exec/replayable_steps.h"

#include "tensord/engine/device/replayer.h"
#include "tensord/engine/exec/key.h"

namespace tensord::engine {

ReplayableSteps::ReplayableSteps(const Program& program, int begin)
    : program_(program), begin_(begin), end_(begin) {
  // A larger message holds an inline tensor, which is not worth comparing.
  constexpr size_t kLargestOpBytes = 4096;
  // Half is left for scratch.
  int64_t room = Replayer::kMostBytes / 2;
  for (; end_ < std::ssize(program.steps); ++end_) {
    const PlannedStep& step = program.steps[end_];
    if (step.waits || step.op.message->ByteSizeLong() > kLargestOpBytes) return;
    for (const Output* output : step.outputs) {
      if (output->root == output && (room -= output->view.spec.bytes()) < 0) return;
    }
    if (step.kernel) ++kernels_;
  }
}

std::vector<ReplayableSteps> ReplayableSteps::FindAll(const Program& program) {
  std::vector<ReplayableSteps> found;
  for (int step = 0; step + 1 < std::ssize(program.steps);) {
    const ReplayableSteps steps(program, step);
    const bool worthwhile = steps.kernels_ >= 2;
    if (worthwhile) found.push_back(steps);
    step = worthwhile ? steps.end_ : step + 1;
  }
  return found;
}

bool ReplayableSteps::IsLocal(const Value& value) const {
  const Value& root = *value.root;
  return root.is_output && !root.kept && root.first_step >= begin_ && root.last_step < end_;
}

std::string ReplayableSteps::Key() const {
  KeyWriter key;
  const auto add_value = [&](const Value& value) {
    key.AddSpec(value.view.spec);
    key.Add(IsLocal(value));
    if (IsLocal(value)) {
      key.Add(value.root->index);
    } else {
      key.Add(value.view.data);
    }
  };
  key.Add(begin_);
  for (int i = begin_; i < end_; ++i) {
    const PlannedStep& step = program_.steps[i];
    key.AddStep(step, *step.op.message);
    for (const PlannedStep::Use& use : step.inputs) add_value(*use.value);
    for (const Output* output : step.outputs) {
      key.Add(output->index);
      add_value(*output);
    }
  }
  return std::move(key.bytes);
}

}  // namespace tensord::engine
