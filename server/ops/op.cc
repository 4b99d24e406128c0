#include "tensord/server/ops/op.h"

namespace tensord::server {
namespace {

using google::protobuf::Message;

template <typename First, typename... Rest>
absl::StatusOr<Kernel> BindOneOf(const Message& op, Binder& binder) {
  if (const auto* typed = dynamic_cast<const First*>(&op)) return Bind(*typed, binder);
  if constexpr (sizeof...(Rest) > 0) {
    return BindOneOf<Rest...>(op, binder);
  } else {
    return absl::UnimplementedError(absl::StrCat(op.GetTypeName(), " has no kernel"));
  }
}

}  // namespace

absl::StatusOr<Kernel> BindAny(const Message& op, Binder& binder) {
  return BindOneOf<v1::DetectOp, v1::NmsOp, v1::DecodeBoxesOp, v1::GenerateAnchorsOp,
                   v1::ConvertBoxesOp, v1::ClipBoxesOp, v1::UndoLetterboxOp, v1::BoxIouOp>(op,
                                                                                           binder);
}

const std::string& OpName(const Message& op) {
  const google::protobuf::Descriptor& ops = *v1::Op::descriptor();
  for (int i = 0; i < ops.field_count(); ++i) {
    if (ops.field(i)->message_type() == op.GetDescriptor()) return ops.field(i)->name();
  }
  return op.GetDescriptor()->name();
}

absl::StatusOr<const Message*> HeldOp(const v1::Op& op) {
  const auto* field = v1::Op::descriptor()->FindFieldByNumber(op.kind_case());
  if (field == nullptr) return Invalid("op: expected one that this server knows, got none");
  return &v1::Op::GetReflection()->GetMessage(op, field);
}

}  // namespace tensord::server
