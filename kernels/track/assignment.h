// Optimal assignment, where each row can pair with only a few of the columns.
#pragma once

#include <vector>

#include "tensord/kernels/context.h"

namespace tensord::kernels {

// The pairs that may be made, row by row.
struct PairCosts {
  struct Pair {
    int32_t column;
    float cost;
  };

  void EndRow() { row_starts.push_back(pairs.size()); }
  int32_t rows() const { return static_cast<int32_t>(row_starts.size()) - 1; }

  int32_t columns = 0;
  std::vector<Pair> pairs;
  std::vector<size_t> row_starts = {0};
};

inline constexpr int32_t kUnassigned = -1;

// Each row's column, such that the total cost is least when a row without one costs `limit`. Of two
// rows that are equally good for a column, the earlier keeps it. The time depends only on the rows
// that compete for the same columns.
absl::StatusOr<std::vector<int32_t>> Assign(const Context& context, const PairCosts& costs,
                                            float limit);

}  // namespace tensord::kernels
