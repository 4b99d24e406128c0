// Decides which programs can run as one batch, using only what their ops declare.
#pragma once

#include "tensord/engine/exec/program.h"

namespace tensord::engine {

// In a batch, each value is either stacked or shared. A stacked value holds the items of all the
// programs along its first axis. A shared value is the same for all of them, and is there once.
struct BatchKey {
  // None for a program that can only run alone.
  static std::optional<BatchKey> Of(const Program& program);

  // Equal for programs that differ only in the number and the data of their items.
  std::string common;
  int64_t items = 0;
  std::vector<bool> stacked;  // By the values' indices.
};

// The attribute of a step's op that has an entry for each item, or null.
const google::protobuf::FieldDescriptor* PerItemField(const PlannedStep& step);

}  // namespace tensord::engine
