#include "tensord/engine/ops/op.h"

#include <absl/container/flat_hash_map.h>

// Every message that v1::Op holds.
// clang-format off
#define TD_OP_MESSAGES(X)                                                                         \
  X(DetectOp) X(NmsOp) X(DecodeBoxesOp) X(GenerateAnchorsOp) X(ConvertBoxesOp) X(ClipBoxesOp)     \
  X(UndoLetterboxOp) X(BoxIouOp) X(FuseBoxesOp) X(TrackOp)                                        \
  X(FillOp) X(ArangeOp) X(FillDiagonalOp) X(FillLinearOp) X(SequenceMaskOp)                       \
  X(RandomOp) X(InitializeOp) X(DropoutMaskOp) X(ZoneoutMaskOp)                                   \
  X(CopyOp) X(CastOp) X(ReshapeOp) X(TransposeOp) X(ConcatOp) X(SplitOp) X(TileOp) X(GatherOp)    \
  X(SliceOp) X(UpdateSliceOp) X(DiagonalOp) X(SetDiagonalOp) X(SetOffDiagonalOp)                  \
  X(TakeAlongAxisOp)                                                                              \
  X(ArithmeticOp) X(PowOp) X(UnaryOp) X(TrigonometricOp) X(ClipOp) X(CompareOp) X(WhereOp)        \
  X(AllFiniteOp) X(AllCloseOp)                                                                    \
  X(SumOp) X(ReduceOp) X(ArgReduceOp) X(SoftmaxOp) X(NormalizeOp) X(SortOp) X(TopKOp)             \
  X(MatmulOp) X(QuantizeOp) X(DequantizeOp)                                                       \
  X(LinearTransformOp) X(VisualizeActivationOp)                                                   \
  X(DecodeImageOp) X(ResizeImagesOp) X(RunModelOp)
// clang-format on

namespace tensord::engine {

#define TD_DECLARE_BIND(Name) absl::StatusOr<Kernel> Bind(const v1::Name& op, Binder& binder);
TD_OP_MESSAGES(TD_DECLARE_BIND)

namespace {

using google::protobuf::Message;

template <typename Op>
absl::StatusOr<Kernel> BindAs(const Message& op, Binder& binder) {
  return Bind(static_cast<const Op&>(op), binder);
}

}  // namespace

OpRef::OpRef(const Message* op) : message(op), field(v1::Op::descriptor()->field(0)) {
  while (field->message_type() != op->GetDescriptor()) {
    field = v1::Op::descriptor()->field(field->index() + 1);
  }
}

absl::StatusOr<OpRef> OpRef::HeldBy(const v1::Op& op) {
  const auto* field = v1::Op::descriptor()->FindFieldByNumber(op.kind_case());
  if (field == nullptr) return Invalid("op: expected one that this server knows, got none");
  return OpRef(&v1::Op::GetReflection()->GetMessage(op, field), field);
}

absl::StatusOr<Kernel> BindAny(const OpRef& op, Binder& binder) {
  using Table = absl::flat_hash_map<const google::protobuf::Descriptor*,
                                    absl::StatusOr<Kernel> (*)(const Message&, Binder&)>;
#define TD_TABLE_ENTRY(Name) {v1::Name::descriptor(), BindAs<v1::Name>},
  static const auto* const table = new Table{TD_OP_MESSAGES(TD_TABLE_ENTRY)};
  return table->at(op.field->message_type())(*op.message, binder);
}

}  // namespace tensord::engine
