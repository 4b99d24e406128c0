#include "tensord/kernels/track/assignment.h"

#include <algorithm>
#include <span>
#include <utility>

namespace tensord::kernels {
namespace {

// Adds one row at a time, along the cheapest chain of rows that each move to another column. The
// chain ends at a free column, or with a row that goes without. Columns have prices that keep every
// step's cost from being negative, so Dijkstra's search finds that chain.
class Assigner {
 public:
  Assigner(const PairCosts& costs, double limit)
      : costs_(costs), limit_(limit), columns_(costs.columns), assigned_(costs.rows()) {}

  // Returns how many pairs it looked at.
  int64_t AddRow(int32_t row) {
    assigned_[row] = kUnassigned;
    end_ = {kNever, row, kUnassigned};
    int64_t examined = Leave(row, 0);
    while (!frontier_.empty() && frontier_.front().first < end_.distance) {
      std::ranges::pop_heap(frontier_, std::greater());
      const auto [distance, index] = frontier_.back();
      frontier_.pop_back();
      Column& column = columns_[index];
      if (column.settled) continue;
      column.settled = true;
      examined += Leave(column.owner, distance - (column.owner_cost + column.price));
    }
    Finish();
    return examined;
  }

  std::vector<int32_t> Take() { return std::move(assigned_); }

 private:
  static constexpr double kNever = std::numeric_limits<double>::infinity();

  struct Column {
    double price = 0;
    int32_t owner = kUnassigned;
    float owner_cost = 0;
    // In the present search.
    double distance = kNever;
    int32_t taker = kUnassigned;
    float taker_cost = 0;
    bool settled = false;
  };

  // The last move of the best chain so far.
  struct End {
    double distance;
    int32_t row;
    int32_t column;
  };

  // Considers each move of a row, which the chain has reached at the cost `base`.
  int64_t Leave(int32_t row, double base) {
    if (base + limit_ < end_.distance) end_ = {base + limit_, row, kUnassigned};
    const size_t first = costs_.row_starts[row];
    const size_t count = costs_.row_starts[row + 1] - first;
    for (const auto [index, cost] : std::span(costs_.pairs).subspan(first, count)) {
      Column& column = columns_[index];
      const double distance = base + cost + column.price;
      if (column.settled || distance >= column.distance || distance > end_.distance) continue;
      if (column.distance == kNever) reached_.push_back(index);
      column.distance = distance;
      column.taker = row;
      column.taker_cost = cost;
      if (column.owner != kUnassigned) {
        frontier_.emplace_back(distance, index);
        std::ranges::push_heap(frontier_, std::greater());
      } else if (distance < end_.distance || index < end_.column) {
        end_ = {distance, row, index};
      }
    }
    if (frontier_.size() > 2 * columns_.size()) DropOutdated();
    return static_cast<int64_t>(count) + 1;
  }

  // Removes stale entries: a column is pushed again each time its distance falls.
  void DropOutdated() {
    std::erase_if(frontier_,
                  [&](const auto& entry) { return entry.first > columns_[entry.second].distance; });
    std::ranges::make_heap(frontier_, std::greater());
  }

  // Makes the chain's moves, from its end back to the new row.
  void Finish() {
    int32_t freed = end_.column;
    if (freed == kUnassigned) freed = std::exchange(assigned_[end_.row], kUnassigned);
    while (freed != kUnassigned) {
      Column& column = columns_[freed];
      column.owner = column.taker;
      column.owner_cost = column.taker_cost;
      freed = std::exchange(assigned_[column.owner], freed);
    }
    for (const int32_t index : reached_) {
      Column& column = columns_[index];
      if (column.settled) column.price += end_.distance - column.distance;
      column.distance = kNever;
      column.settled = false;
    }
    reached_.clear();
    frontier_.clear();
  }

  const PairCosts& costs_;
  const double limit_;
  std::vector<Column> columns_;
  std::vector<int32_t> assigned_;
  std::vector<int32_t> reached_;
  std::vector<std::pair<double, int32_t>> frontier_;  // A heap, with the nearest column first.
  End end_{};
};

}  // namespace

absl::StatusOr<std::vector<int32_t>> Assign(const Context& context, const PairCosts& costs,
                                            float limit) {
  constexpr int64_t kPairsPerCheck = 1 << 18;
  Assigner assigner(costs, limit);
  int64_t examined = 0;
  for (int32_t row = 0; row < costs.rows(); ++row) {
    if ((examined += assigner.AddRow(row)) < kPairsPerCheck) continue;
    examined = 0;
    TD_RETURN_IF_ERROR(context.CheckInterrupt());
  }
  return assigner.Take();
}

}  // namespace tensord::kernels
