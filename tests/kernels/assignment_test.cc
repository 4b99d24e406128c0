#include "tensord/kernels/track/assignment.h"

#include <random>
#include <set>

#include "tensord/kernels/boxes/overlap_tree.h"
#include "tensord/kernels/cpu_context.h"
#include "tensord/tests/support/tensors.h"

namespace tensord::test {
namespace {

using kernels::PairCosts;

std::span<const PairCosts::Pair> PairsOf(const PairCosts& costs, int row) {
  return {costs.pairs.data() + costs.row_starts[row],
          costs.pairs.data() + costs.row_starts[row + 1]};
}

// By trying every assignment of the rows from `row` on. `taken` has a bit for each column.
double LeastTotalCost(const PairCosts& costs, double limit, int row = 0, uint32_t taken = 0) {
  if (row == costs.rows()) return 0;
  double least = limit + LeastTotalCost(costs, limit, row + 1, taken);
  for (const auto [column, cost] : PairsOf(costs, row)) {
    if ((taken >> column & 1) != 0) continue;
    least = std::min(least, cost + LeastTotalCost(costs, limit, row + 1, taken | 1 << column));
  }
  return least;
}

TEST(AssignmentTest, IsTheCheapestOfAll) {
  const kernels::CpuContext context;
  for (int seed = 0; seed < 1500; ++seed) {
    std::mt19937 random(seed);
    // Few different costs make ties, and powers of two keep the sums exact.
    const uint32_t steps = seed % 2 == 0 ? 4 : 1024;
    PairCosts costs = {.columns = static_cast<int32_t>(1 + random() % 6)};
    for (auto rows = random() % 7; rows > 0; --rows, costs.EndRow()) {
      for (int32_t column = 0; column < costs.columns; ++column) {
        const float cost = static_cast<float>(random() % steps) / static_cast<float>(steps);
        if (random() % 4 > 0) costs.pairs.push_back({column, cost});
      }
    }
    const std::vector<int32_t> columns = kernels::Assign(context, costs, 1).value();
    std::set<int32_t> used;
    double total = 0;
    for (int row = 0; row < costs.rows(); ++row) {
      const auto pairs = PairsOf(costs, row);
      const auto pair = std::ranges::find(pairs, columns[row], &PairCosts::Pair::column);
      ASSERT_TRUE(columns[row] == kernels::kUnassigned ||
                  (pair != pairs.end() && used.insert(columns[row]).second));
      total += pair != pairs.end() ? pair->cost : 1;
    }
    ASSERT_EQ(total, LeastTotalCost(costs, 1)) << seed;
  }
}

TEST(OverlapTreeTest, FindsWhatAScanDoesAfterBoxesHaveMoved) {
  for (const int count : {0, 1, 16, 17, 256, 257, 4500}) {
    std::mt19937 random(count);
    const auto any_box = [&] {
      const auto below = [&](uint32_t end) { return static_cast<float>(random() % end); };
      const float x = below(300);
      const float y = below(300);
      return kernels::Box{x, y, x + 1 + below(1U << random() % 9), y + 1 + below(40)};
    };
    std::vector<kernels::Box> boxes(count);
    std::ranges::generate(boxes, any_box);
    kernels::OverlapTree tree(boxes);
    for (int turn = 0; turn < 50; ++turn) {
      const kernels::Box query = any_box();
      std::multiset<int32_t> found;
      std::multiset<int32_t> expected;
      tree.Search(query, [&](int32_t index) { found.insert(index); });
      for (int32_t i = 0; i < count; ++i) {
        if (Intersection(boxes[i], query, 0) > 0) expected.insert(i);
      }
      ASSERT_EQ(found, expected) << count;
      if (count > 0) tree.Move(turn % count, boxes[turn % count] = any_box());
    }
  }
}

}  // namespace
}  // namespace tensord::test
