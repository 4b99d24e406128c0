// Consecutive steps that a lane may replay as a whole, when they come again.
#pragma once

#include "tensord/engine/exec/program.h"

namespace tensord::engine {

class ReplayableSteps {
 public:
  // The sequences of steps that are worth replaying, in program order.
  static std::vector<ReplayableSteps> FindAll(const Program& program);

  int begin() const { return begin_; }
  int end() const { return end_; }

  // Whether the value's memory is needed only within these steps.
  bool IsLocal(const Value& value) const;

  // Two sequences have equal keys only if they queue the same work. Values that are not local must
  // already have their addresses.
  std::string Key() const;

 private:
  // The longest replayable sequence that starts at step `begin`. It may be empty.
  ReplayableSteps(const Program& program, int begin);

  const Program& program_;
  int begin_;
  int end_;
  int kernels_ = 0;
};

}  // namespace tensord::engine
