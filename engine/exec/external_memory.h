#pragma once

#include <memory>

#include "tensord/engine/device/lane.h"
#include "tensord/v1/tensor.pb.h"

namespace tensord::engine {

// Bytes that are not the engine's own: a received message, a region that a client shares, or a
// tensor of the calling program. Their owner may change them at any time. Thread-safe.
class ExternalMemory {
 public:
  explicit ExternalMemory(int64_t size) : size_(size) {}
  virtual ~ExternalMemory() = default;

  int64_t size() const { return size_; }

  // Where kernels can read it, or null.
  virtual char* device_address() const { return nullptr; }
  // Read() and Write() queue a copy to or from the lane's memory, which queued work must not be
  // using. The range must lie within this memory.
  virtual absl::Status Read(Lane& lane, int64_t offset, int64_t bytes, void* destination) const = 0;
  virtual absl::Status Write(Lane& /*lane*/, const ByteRows& /*source*/, int64_t /*offset*/) const {
    return absl::InternalError("this memory cannot be written to");
  }
  // Copies at once, without a lane. Returns false unless this is a received message.
  virtual bool CopyToHost(int64_t /*offset*/, std::span<char> /*part*/) const { return false; }
  // Fails if the owner has shrunk the memory to less than `bytes`.
  virtual absl::Status CheckStillHas(int64_t /*bytes*/) const { return absl::OkStatus(); }

 private:
  const int64_t size_;
};

using ExternalRef = std::shared_ptr<const ExternalMemory>;

// Checks that [offset, offset + length) lies within `size` bytes.
absl::Status CheckRange(int64_t offset, int64_t length, int64_t size);

// A range within external memory, which it keeps alive.
struct ExternalRange {
  static absl::StatusOr<ExternalRange> Make(ExternalRef memory, int64_t offset, int64_t length);

  ExternalRef memory;
  int64_t offset = 0;
  int64_t length = 0;
};

// A received Tensor or PutRequest whose data was left in the message has this fixed64 field
// instead, with the value that PackedRange() gives.
inline constexpr int kLeftInMessageField = 15;

constexpr uint64_t PackedRange(uint64_t offset, uint64_t length) { return offset << 32 | length; }

// The range that this field of `holder` describes. It has no memory if there is no such field.
absl::StatusOr<ExternalRange> DataLeftIn(const ExternalRef& message,
                                         const google::protobuf::Message& holder);

}  // namespace tensord::engine
