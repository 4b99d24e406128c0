// Splits a head's anchors into the levels of its grid.
#pragma once

#include "tensord/kernels/detect/head_layout.h"

namespace tensord::kernels {

absl::Status CheckGrid(const AnchorGrid& grid);

int64_t AnchorsAt(const AnchorGrid& grid, Size input);

// Some sizes of input that give this many anchors, as "320x320 or 640x160", or nothing. Those that
// are nearest in shape to a square, or to the image, come first.
std::string InputSizesWith(const AnchorGrid& grid, int64_t anchors, const Geometry& geometry);

// Sets the input size of `layout`, and turns its one level per tensor into one level per stride.
absl::Status FitGrid(const HeadDescription& head, const Geometry& geometry, HeadLayout& layout);

}  // namespace tensord::kernels
