// Runs the programs of several requests as one, and gives each its own part of the results.
#pragma once

#include "tensord/engine/exec/batch_key.h"
#include "tensord/engine/exec/outcome.h"

namespace tensord::engine {

struct BatchMember {
  const Program& program;
  const BatchKey& key;
};

// The members' keys have equal `common` parts. Their programs stay as they are, so each can still
// run alone. The outcomes are in their order.
absl::StatusOr<std::vector<Outcome>> ExecuteBatch(Lane& lane, std::span<const BatchMember> members,
                                                  int64_t response_room = kMaxInlineBytes);

}  // namespace tensord::engine
