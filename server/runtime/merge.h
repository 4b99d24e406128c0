// Runs the Detect requests of several callers as one batch.
#pragma once

#include "tensord/server/runtime/executor.h"

namespace tensord::server {

// What a planned program has in common with those that it can be merged with.
struct MergeKey {
  // None for a program that can only run alone.
  static std::optional<MergeKey> Of(const Program& program);

  std::string shared;  // The options, the shapes of one image, and which anchors.
  int64_t images = 0;
};

// The programs have equal `shared` keys, and stay as they are. The outcomes are in their order.
absl::StatusOr<std::vector<Outcome>> RunMerged(Lane& lane, const Store& store,
                                               std::span<const Program* const> programs,
                                               int64_t response_room = kMaxInlineBytes);

}  // namespace tensord::server
