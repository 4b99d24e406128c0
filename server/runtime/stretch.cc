#include "tensord/server/runtime/stretch.h"

namespace tensord::server {
namespace {

// A larger message holds an inline tensor, which is not worth comparing.
constexpr size_t kLargestOpBytes = 4096;

// These read a count from the device before they are done.
bool Waits(v1::Op::KindCase kind) { return kind == v1::Op::kDetect || kind == v1::Op::kNms; }

template <typename T>
void Append(std::string& key, T value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

}  // namespace

Stretch::Stretch(const Program& program, int begin)
    : program_(program), begin_(begin), end_(begin) {
  // Half is left for scratch.
  int64_t room = Lane::kReplayBytes / 2;
  for (; end_ < std::ssize(program.steps); ++end_) {
    const Program::BoundStep& step = program.steps[end_];
    if (Waits(step.op.kind()) || step.op.message->ByteSizeLong() > kLargestOpBytes) return;
    for (const Value* value : step.operands) {
      if (!value->is_output || value->first_step != end_ || value->base != nullptr) continue;
      if ((room -= value->view.spec.bytes()) < 0) return;
    }
    if (step.kernel) ++kernels_;
  }
}

std::vector<Stretch> Stretch::FindAll(const Program& program) {
  std::vector<Stretch> found;
  for (int step = 0; step + 1 < std::ssize(program.steps);) {
    const Stretch stretch(program, step);
    const bool worthwhile = stretch.kernels_ >= 2;
    if (worthwhile) found.push_back(stretch);
    step = worthwhile ? stretch.end_ : step + 1;
  }
  return found;
}

bool Stretch::IsLocal(const Value& value) const {
  const Value& root = value.root();
  return root.is_output && !root.kept && root.first_step >= begin_ && root.last_step < end_;
}

std::string Stretch::Key() const {
  std::string key;
  Append(key, begin_);
  for (int i = begin_; i < end_; ++i) {
    const Program::BoundStep& step = program_.steps[i];
    Append(key, step.op.kind());
    Append(key, step.op.message->ByteSizeLong());
    step.op.message->AppendToString(&key);
    Append(key, step.numbers.size());
    for (const kernels::Scalar& number : step.numbers) {
      Append(key, number.as<double>());
      Append(key, number.as<int64_t>());
    }
    Append(key, step.operands.size());
    for (const Value* value : step.operands) {
      const TensorSpec& spec = value->view.spec;
      Append(key, spec.dtype());
      Append(key, spec.rank());
      for (const int64_t size : spec.shape()) Append(key, size);
      Append(key, IsLocal(*value));
      if (!IsLocal(*value)) {
        Append(key, value->view.data);
        continue;
      }
      // Which output of which step it is.
      const Value& root = value->root();
      const auto& siblings = program_.steps[root.first_step].operands;
      Append(key, root.first_step);
      Append(key, std::ranges::find(siblings, &root) - siblings.begin());
    }
  }
  return key;
}

}  // namespace tensord::server
