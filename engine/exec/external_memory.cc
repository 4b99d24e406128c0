#include "tensord/engine/exec/external_memory.h"

namespace tensord::engine {

absl::Status CheckRange(int64_t offset, int64_t length, int64_t size) {
  if (offset >= 0 && length >= 0 && offset <= size && length <= size - offset) {
    return absl::OkStatus();
  }
  return Invalid("expected a range within ", size, " bytes, got ", length, " bytes at ", offset);
}

absl::StatusOr<ExternalRange> ExternalRange::Make(ExternalRef memory, int64_t offset,
                                                  int64_t length) {
  TD_RETURN_IF_ERROR(CheckRange(offset, length, memory->size()));
  return ExternalRange{std::move(memory), offset, length};
}

absl::StatusOr<ExternalRange> DataLeftIn(const ExternalRef& message,
                                         const google::protobuf::Message& holder) {
  if (message == nullptr) return ExternalRange{};
  const auto& fields = holder.GetReflection()->GetUnknownFields(holder);
  for (int i = fields.field_count() - 1; i >= 0; --i) {
    const google::protobuf::UnknownField& field = fields.field(i);
    if (field.number() != kLeftInMessageField ||
        field.type() != google::protobuf::UnknownField::TYPE_FIXED64) {
      continue;
    }
    return ExternalRange::Make(message, static_cast<uint32_t>(field.fixed64() >> 32),
                               static_cast<uint32_t>(field.fixed64()));
  }
  return ExternalRange{};
}

}  // namespace tensord::engine
