#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/generated_enum_reflection.h>

#include "tensord/core/status.h"

namespace tensord::engine {

// The kernels' enums have the same order as the protocol's, without the leading UNSPECIFIED.
// UNSPECIFIED leaves `target` unchanged.
template <typename Target, typename Enum>
absl::Status ReadEnum(const char* name, Enum value, Target& target) {
  const int count = google::protobuf::GetEnumDescriptor<Enum>()->value_count();
  if (value < 0 || value >= count) {
    return Invalid(name, ": expected a value from 0 to ", count - 1, ", got ", value);
  }
  if (value != 0) target = static_cast<Target>(value - 1);
  return absl::OkStatus();
}

template <typename Target, typename Enum>
absl::StatusOr<Target> RequiredEnum(const char* name, Enum value) {
  if (value == 0) return Invalid(name, ": expected a value, got none");
  Target target{};
  TD_RETURN_IF_ERROR(ReadEnum(name, value, target));
  return target;
}

}  // namespace tensord::engine
