#include "tensord/engine/models/batch_turn.h"

#include <algorithm>

namespace tensord::engine {

BatchTurn::BatchTurn(Line& line, bool full) : line_(line), full_(full) {
  const MutexLock lock(line_.mutex_);
  line_.turns_.push_back(this);
}

BatchTurn::~BatchTurn() {
  const MutexLock lock(line_.mutex_);
  line_.turns_.remove(this);
  line_.shortened_.notify_all();
}

void BatchTurn::Await() const {
  const auto may_follow = [&](const BatchTurn* earlier) { return full_ && earlier->full_; };
  MutexLock lock(line_.mutex_);
  const auto own = std::ranges::find(line_.turns_, this);
  while (!std::all_of(line_.turns_.begin(), own, may_follow)) line_.shortened_.wait(lock);
}

}  // namespace tensord::engine
