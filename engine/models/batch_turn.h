#pragma once

#include <condition_variable>
#include <list>

#include "tensord/core/mutex.h"

namespace tensord::engine {

// A batch's place in the line for a model on a GPU. The batch leaves the line when this is
// destroyed.
//
// Batches that run at the same time also end at the same time. Their callers then all send new
// photos at once, and the model is idle while those are decoded. Taking turns keeps the batches
// apart, so that some are decoded while another is in the model.
class BatchTurn {
 public:
  // Thread-safe.
  class Line {
    friend BatchTurn;

    Mutex mutex_;
    std::condition_variable shortened_;
    std::list<const BatchTurn*> turns_ ABSL_GUARDED_BY(mutex_);
  };

  // Joins the line. Batches that are `full` do not wait for each other here. They all run at the
  // model's largest size, whose stream keeps them in order without a pause between them.
  BatchTurn(Line& line, bool full);
  BatchTurn(const BatchTurn&) = delete;
  BatchTurn& operator=(const BatchTurn&) = delete;
  ~BatchTurn();

  // Returns when the batch may start.
  void Await() const;

 private:
  Line& line_;
  const bool full_;
};

}  // namespace tensord::engine
