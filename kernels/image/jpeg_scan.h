// Checks that a baseline JPEG's coded data holds exactly the blocks that its header promises. A
// GPU's decoder does not say when data is missing, and would leave other pixels in its place.
#pragma once

#include <span>

#include "tensord/core/jpeg_scan.h"
#include "tensord/kernels/context.h"

namespace tensord::kernels {

// Sets `whole[i]` to 1 for a scan that is whole, and to 0 for one that is not or was too slow to
// check. The device must be able to write `whole`. It does not wait.
absl::Status CheckJpegScans(Context& context, std::span<const JpegScan> scans, uint32_t* whole);

}  // namespace tensord::kernels
