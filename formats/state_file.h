// A persistent tensor's file: safetensors with a name, a version and a checksum in its metadata.
// docs/state.md has the format. Data moves in chunks, so a tensor need not fit in host memory.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include "tensord/formats/safetensors.h"

namespace tensord::formats {

struct StateHeader {
  std::string name;
  TensorSpec spec;
  absl::Time expiry = absl::InfiniteFuture();
  int64_t tensor_version = 0;  // 0 if the file has none.
};

// Gives or takes the tensor's bytes from `offset` on.
using ChunkMover = absl::FunctionRef<absl::Status(int64_t offset, std::span<char> chunk)>;

// Creates the file. Its contents are on the disk when this returns.
absl::Status WriteStateFile(const std::string& path, const StateHeader& header, ChunkMover source);

// Fails with DATA_LOSS for a damaged file, and with FAILED_PRECONDITION for an intact file of
// another format version. `start` and `sink` are called before the checksum is verified.
absl::StatusOr<StateHeader> ReadStateFile(const std::string& path,
                                          absl::FunctionRef<absl::Status(const TensorSpec&)> start,
                                          ChunkMover sink);

}  // namespace tensord::formats
