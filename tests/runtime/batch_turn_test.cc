#include "tensord/engine/models/batch_turn.h"

#include <deque>
#include <thread>

#include <gtest/gtest.h>

namespace tensord::test {
namespace {

using engine::BatchTurn;

// The threads start in the reverse order of their turns. Each notes its number when it may start.
std::vector<size_t> OrderOfStarts(const std::vector<bool>& full) {
  BatchTurn::Line line;
  std::deque<std::optional<BatchTurn>> turns;
  for (const bool is_full : full) turns.emplace_back().emplace(line, is_full);
  Mutex mutex;
  std::vector<size_t> order;
  std::vector<std::jthread> threads;
  for (size_t index = turns.size(); index-- > 0;) {
    threads.emplace_back([&, index] {
      turns[index]->Await();
      const MutexLock lock(mutex);
      order.push_back(index);
      turns[index].reset();
    });
  }
  threads.clear();
  return order;
}

TEST(BatchTurnTest, BatchesStartInTheOrderOfTheirArrival) {
  EXPECT_EQ(OrderOfStarts({false, false, true, false, true, false}),
            (std::vector<size_t>{0, 1, 2, 3, 4, 5}));
}

TEST(BatchTurnTest, AFullBatchWaitsOnlyForThoseThatAreNotFull) {
  BatchTurn::Line line;
  std::optional<BatchTurn> partial(std::in_place, line, false);
  const BatchTurn first(line, true);
  const BatchTurn second(line, true);
  std::atomic<bool> partial_has_ended = false;
  const std::jthread waiter([&] {
    second.Await();
    EXPECT_TRUE(partial_has_ended);
  });
  partial_has_ended = true;
  partial.reset();
}

}  // namespace
}  // namespace tensord::test
