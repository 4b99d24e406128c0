// Consecutive steps that a lane may replay as a whole, when they come again.
#pragma once

#include "tensord/engine/exec/program.h"

namespace tensord::engine {

class ReplayableSteps {
 public:
  // Those that are worth replaying, in order.
  static std::vector<ReplayableSteps> FindAll(const Program& program);

  int begin() const { return begin_; }
  int end() const { return end_; }

  // Whether the value's memory is needed only within these steps.
  bool IsLocal(const Value& value) const;

  // Equal for two of these only if they queue the same work. The values that are not local must
  // have their addresses.
  std::string Key() const;

 private:
  // The longest that starts at this step. It may be empty.
  ReplayableSteps(const Program& program, int begin);

  const Program& program_;
  int begin_;
  int end_;
  int kernels_ = 0;
};

}  // namespace tensord::engine
