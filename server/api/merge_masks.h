// Puts the masks of lists that each cover a part of an image onto one grid.
#pragma once

#include "tensord/server/api/merge_lists.h"

namespace tensord::server {

// Makes `count` empty masks that cover the area of all the lists' masks. Without `size`, they have
// the resolution of the finest input mask.
absl::Status MakeCommonMasks(std::span<const MergeList> lists, const v1::Size* size, int64_t count,
                             const engine::Origin& origin, v1::Masks& masks);

// Adds the mask of a list's detection to one of `masks`, by the nearest pixel.
void PaintMask(const MergeList& list, int detection, int64_t onto, v1::Masks& masks);

}  // namespace tensord::server
