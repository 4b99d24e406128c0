#pragma once

#include <memory>

#include "tensord/server/device/lane.h"
#include "tensord/v1/region.pb.h"
#include "tensord/v1/tensor.pb.h"

namespace tensord::server {

// Bytes that are not the server's own: a received message, or memory that a caller shares. The
// caller may change them at any time. Thread-safe.
class Region {
 public:
  Region(v1::RegionKind kind, int64_t size) : kind_(kind), size_(size) {}
  virtual ~Region() = default;

  v1::RegionKind kind() const { return kind_; }
  int64_t size() const { return size_; }

  // Where kernels can read it, or null.
  virtual char* device_address() const { return nullptr; }
  // These two queue a copy to or from the lane's memory, which queued work must not be using. The
  // range must lie within the region.
  virtual absl::Status Read(Lane& lane, int64_t offset, int64_t bytes, void* destination) const = 0;
  virtual absl::Status Write(Lane& lane, const Runs& source, int64_t offset) const = 0;
  // Fails if the owner has cut the region to less than `bytes`.
  virtual absl::Status CheckStillHas(int64_t /*bytes*/) const { return absl::OkStatus(); }

 private:
  const v1::RegionKind kind_;
  const int64_t size_;
};

using RegionRef = std::shared_ptr<const Region>;

// The one check of a range against the bytes that hold it.
absl::Status CheckRange(int64_t offset, int64_t length, int64_t size);

// A range within a region, which it keeps alive.
struct Window {
  static absl::StatusOr<Window> Make(RegionRef region, int64_t offset, int64_t length);

  RegionRef region;
  int64_t offset = 0;
  int64_t length = 0;
};

// A received Tensor or PutRequest whose data was left in the message has this fixed64 field
// instead, with the data's offset in the high half and its length in the low.
inline constexpr int kLeftInMessageField = 15;

// The window that this field of `holder` describes. It has no region if there is no such field.
absl::StatusOr<Window> DataLeftIn(const RegionRef& message,
                                  const google::protobuf::Message& holder);

}  // namespace tensord::server
