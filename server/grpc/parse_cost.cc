#include "tensord/server/grpc/parse_cost.h"

#include "inference/grpc_service.pb.h"
#include "tensord/kernels/context.h"
#include "tensord/proto/private_api/protobuf.h"
#include "tensord/server/api/limits.h"
#include "tensord/v1/service.pb.h"

namespace tensord::server {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;
using Wire = private_api::WireFormat;

// For an allocation, and the slack of the list that points to it.
constexpr int64_t kPerValue = 64;

// The most memory that one wire byte of a field's value can take. A list grows by doubling, and
// nested messages are copied on their way to the parser.
int64_t GrowthOf(const FieldDescriptor* field) {
  if (field == nullptr || field->type() == FieldDescriptor::TYPE_BYTES) return 3;
  switch (field->type()) {
    case FieldDescriptor::TYPE_STRING:
    case FieldDescriptor::TYPE_FLOAT:
    case FieldDescriptor::TYPE_DOUBLE:
      return 8;
    default:
      return 32;  // A varint of one byte may take eight.
  }
}

class Meter {
 public:
  Meter(CodedInputStream& input, bool may_leave) : input_(input), may_leave_(may_leave) {}

  // The depth is bounded because no message of the protocol holds its own type.
  bool Measure(const Descriptor& type, bool in_operand) {
    cost.bytes += 2 * kPerValue + int64_t{32} * type.field_count();
    const auto [limited, most] = LimitedListOf(type);
    int64_t entries = 0;
    while (input_.BytesUntilLimit() > 0) {
      const uint32_t tag = input_.ReadTag();
      const int number = Wire::GetTagFieldNumber(tag);
      const bool is_excess = number == limited && ++entries > most;
      if (!MeasureField(type, tag, in_operand, is_excess)) return false;
    }
    if (entries > most) {
      cost.too_long.Update(Invalid(type.FindFieldByNumber(limited)->name(), ": expected at most ",
                                   most, ", got ", entries));
    }
    return true;
  }

  ParseCost cost;

 private:
  // The number of the message's repeated field that has a length limit, and that limit.
  static std::pair<int, int64_t> LimitedListOf(const Descriptor& type) {
    if (&type == v1::BatchRequest::descriptor())
      return {v1::BatchRequest::kJobsFieldNumber, kMaxJobs};
    if (&type == v1::Program::descriptor())
      return {v1::Program::kStepsFieldNumber, kernels::kMaxSteps};
    return {-1, 0};
  }

  bool MeasureField(const Descriptor& type, uint32_t tag, bool in_operand, bool is_excess) {
    // No byte of the protocol parses into more than this.
    constexpr int64_t kWorstGrowth = 512;
    const int number = Wire::GetTagFieldNumber(tag);
    if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
      const int start = input_.CurrentPosition();
      if (!Wire::SkipField(&input_, tag)) return false;
      const bool is_group = Wire::GetTagWireType(tag) == Wire::WIRETYPE_START_GROUP;
      cost.bytes += kPerValue * (is_group ? 1 + input_.CurrentPosition() - start : 1);
      return true;
    }
    int length = 0;
    if (!input_.ReadVarintSizeAsInt(&length) || length > input_.BytesUntilLimit()) return false;
    const FieldDescriptor* field = is_excess ? nullptr : type.FindFieldByNumber(number);
    if (field != nullptr && field->message_type() != nullptr) {
      const CodedInputStream::Limit outer = input_.PushLimit(length);
      if (!Measure(*field->message_type(), &type == v1::Operand::descriptor())) return false;
      input_.PopLimit(outer);
      return true;
    }
    const bool stays = may_leave_ && StaysInMessage(type, number, length, in_operand);
    cost.leaves_data |= stays;
    const int64_t growth = is_excess ? kWorstGrowth : GrowthOf(field);
    cost.bytes += 2 * kPerValue + (stays ? 0 : growth * length);
    return input_.Skip(length);
  }

  CodedInputStream& input_;
  const bool may_leave_;
};

}  // namespace

bool StaysInMessage(const Descriptor& type, int field, int length, bool in_operand) {
  if (&type == inference::ModelInferRequest::descriptor()) {
    return field == inference::ModelInferRequest::kRawInputContentsFieldNumber;
  }
  if (length < kLeastToLeave) return false;
  if (&type == v1::PutRequest::descriptor()) return field == v1::PutRequest::kChunkFieldNumber;
  return in_operand && &type == v1::Tensor::descriptor() && field == v1::Tensor::kDataFieldNumber;
}

std::optional<ParseCost> MeasureRequest(CodedInputStream& input, const Descriptor& type) {
  // A registered program outlives its request, so its data cannot stay in the received message.
  Meter meter(input, &type != v1::RegisterProgramRequest::descriptor());
  if (!meter.Measure(type, false)) return std::nullopt;
  return std::move(meter.cost);
}

}  // namespace tensord::server
