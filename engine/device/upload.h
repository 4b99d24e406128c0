#pragma once

#include <absl/functional/function_ref.h>

#include "tensord/engine/device/lane.h"

namespace tensord::engine {

// Fills `part`, which is host memory, with a source's bytes from `offset` on. Thread-safe.
using Reader = absl::FunctionRef<absl::Status(int64_t offset, std::span<char> part)>;

// Uploads what `read` gives, with no copy on the host but the one that `read` makes. Each part is
// on its way while the next is read. `destination` must not be in use by queued work.
absl::Status UploadFrom(Lane& lane, void* destination, int64_t bytes, Reader read);

}  // namespace tensord::engine
