#include "tensord/cli/op_flags.h"

#include <filesystem>

#include <absl/strings/str_split.h>

#include "tensord/cli/box_columns.h"
#include "tensord/cli/op_syntax.h"
#include "tensord/cli/photo_files.h"
#include "tensord/formats/photo.h"
#include "tensord/proto/convert.h"

namespace tensord::cli {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

formats::Wanted WantedFor(const FieldDescriptor& operand) {
  const std::string& name = operand.name();
  if (name == "state") return {.dtype = DType::kF64};
  if (name == "classes" || name == "counts" || name == "models" || name == "indices" ||
      name == "lengths") {
    return {.kind = formats::Wanted::kIntegers, .vector = true};
  }
  const bool floats = operand.file() == v1::DetectOp::descriptor()->file() || name == "scales" ||
                      operand.containing_type() == v1::TrackOp::descriptor() ||
                      operand.containing_type() == v1::QuantizeOp::descriptor();
  return {.kind = floats ? formats::Wanted::kFloats : formats::Wanted::kAny,
          .vector = name == "scores" || name == "offset"};
}

// The integers of a quantised head are sent without conversion to floats.
formats::Wanted WantedFor(const FieldDescriptor& operand, const Message& op) {
  const auto* detect = dynamic_cast<const v1::DetectOp*>(&op);
  const bool quantizable = FurtherLevelsOf(operand) != nullptr || operand.name() == "protos";
  formats::Wanted wanted = WantedFor(operand);
  wanted.keeps_codes = detect != nullptr && quantizable && !detect->dequantize().empty();
  return wanted;
}

// The levels of a head may be several words, or files with commas between them.
std::vector<std::string> LevelsIn(const std::vector<std::string>& texts) {
  std::vector<std::string> levels;
  for (const std::string& text : texts) {
    std::vector<std::string> parts = absl::StrSplit(text, ',');
    if (!std::ranges::all_of(parts, formats::NamesTensorFile)) parts = {text};
    levels.insert(levels.end(), parts.begin(), parts.end());
  }
  return levels;
}

bool TakesPhotoFiles(const Message& op) {
  return op.GetDescriptor() == v1::DecodeImageOp::descriptor() ||
         op.GetDescriptor() == v1::ResizeImagesOp::descriptor();
}

absl::StatusOr<v1::Operand> FileAsOperand(const std::string& path) {
  TD_ASSIGN_OR_RETURN(std::string file, ReadPhotoFile(path));
  TD_ASSIGN_OR_RETURN(TensorSpec spec, TensorSpec::Make(DType::kU8, {std::ssize(file)}));
  return Inline({std::move(spec), std::move(file)});
}

absl::Status FillOperand(const Remote& remote, const std::vector<std::string>& texts,
                         const FieldDescriptor* field, Message& op) {
  const FieldDescriptor* further = FurtherLevelsOf(*field);
  const formats::Wanted wanted = WantedFor(*field, op);
  for (const std::string& text : further != nullptr ? LevelsIn(texts) : texts) {
    if (TakesPhotoFiles(op) && formats::NamesPhoto(text)) {
      TD_ASSIGN_OR_RETURN(dynamic_cast<v1::Operand&>(NextMessage(field, op)), FileAsOperand(text));
      continue;
    }
    const bool has_boxes = formats::NamesTable(text) && BoxFormatFieldOf(*field) != nullptr;
    TD_ASSIGN_OR_RETURN(dynamic_cast<v1::Operand&>(NextMessage(field, op)),
                        has_boxes ? ReadBoxTable(text, remote.reading, *field, op)
                                  : ParseOperand(remote, text, wanted));
    if (further != nullptr) field = further;
  }
  return absl::OkStatus();
}

// Refuses a word that names a folder or a file of an unknown type. A stored tensor may have the
// same name, so it asks the server first.
absl::Status CheckIsNoOtherPath(const Remote& remote, const std::string& text) {
  std::error_code error;
  const std::filesystem::file_status path = std::filesystem::status(text, error);
  if (!exists(path) || remote.client.Stat(text, remote.options).ok()) return absl::OkStatus();
  return Invalid(Quoted(text), ": expected a file that ends in ", formats::kTensorExtensions,
                 ", got ", is_directory(path) ? "a folder" : "a file with another extension");
}

}  // namespace

absl::StatusOr<v1::Operand> ParseOperand(const Remote& remote, const std::string& text,
                                         formats::Wanted wanted) {
  if (formats::NamesTensorFile(text)) {
    wanted.reading = remote.reading;
    TD_ASSIGN_OR_RETURN(HostTensor tensor, formats::ReadTensorFile(text, wanted));
    return Inline(std::move(tensor));
  }
  if (v1::Operand number; ParseNumber(text, number)) return number;
  TD_RETURN_IF_ERROR(CheckUtf8(text));
  TD_RETURN_IF_ERROR(CheckIsNoOtherPath(remote, text));
  return Stored(text);
}

std::vector<std::pair<std::string, v1::Operand*>> OperandsOf(Message& op) {
  const Reflection& reflection = *op.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(op, &fields);
  std::vector<std::pair<std::string, v1::Operand*>> operands;
  for (const FieldDescriptor* field : fields) {
    if (!Holds<v1::Operand>(*field)) continue;
    for (int i = 0; i < (field->is_repeated() ? reflection.FieldSize(op, field) : 1); ++i) {
      Message* operand = field->is_repeated() ? reflection.MutableRepeatedMessage(&op, field, i)
                                              : reflection.MutableMessage(&op, field);
      operands.emplace_back(field->name(), dynamic_cast<v1::Operand*>(operand));
    }
  }
  return operands;
}

OpFlags::OpFlags(CLI::App& app, const Descriptor& op, std::optional<Subset> subset) : op_(op) {
  for (int i = 0; i < op.field_count(); ++i) {
    const FieldDescriptor& field = *op.field(i);
    if (IsCompanion(field) || (subset && !subset->has(field))) continue;
    const std::string name = FlagName(field);
    const std::string help = FieldHelp(field);
    if (field.cpp_type() == FieldDescriptor::CPPTYPE_BOOL) {
      const std::string negation = field.has_presence() || NegationOf(field) != nullptr
                                       ? ",!--no-" + Dashed(field.name())
                                       : "";
      CLI::Option* flag = app.add_flag_function(
          name + negation, [&on = switches_[i]](int64_t count) { on = count > 0; }, help);
      if (subset) flag->group(subset->heading);
      continue;
    }
    const bool positional = IsPositional(field);
    std::vector<std::string>& texts = texts_[i];
    CLI::Option* option =
        field.is_repeated() || FurtherLevelsOf(field) != nullptr
            ? app.add_option(name, texts, help)->allow_extra_args(positional)
            : app.add_option_function<std::string>(
                     name, [&texts](const std::string& text) { texts = {text}; }, help)
                  ->take_last();
    if (subset) option->group(subset->heading);
    option->type_name(Syntax(field))->required(positional && from_list_on_.empty());
    if (positional && (field.is_repeated() || !from_list_on_.empty())) from_list_on_.push_back(i);
  }
}

absl::StatusOr<OpFlags::Texts> OpFlags::SharedOut() const {
  Texts texts = texts_;
  if (from_list_on_.empty()) return texts;
  std::vector<std::string>& list = texts[from_list_on_[0]];
  if (list.size() < from_list_on_.size()) {
    return Invalid(FlagName(*op_.field(from_list_on_[list.size()])), " is required");
  }
  for (size_t i = from_list_on_.size() - 1; i > 0; --i) {
    texts[from_list_on_[i]] = {list.back()};
    list.pop_back();
  }
  return texts;
}

absl::Status OpFlags::Fill(const Remote& remote, Message& op) const {
  for (const auto& [index, on] : switches_) {
    if (on) TD_RETURN_IF_ERROR(ParseAttribute(*on ? "true" : "false", op_.field(index), op));
  }
  TD_ASSIGN_OR_RETURN(const Texts all, SharedOut());
  // The options come first, since some say how to read the operands' files.
  for (const auto& [index, texts] : all) {
    const FieldDescriptor* field = op_.field(index);
    if (Holds<v1::Operand>(*field)) continue;
    for (const std::string& text : texts)
      TD_RETURN_IF_ERROR(InContext(FlagName(*field), ParseAttribute(text, field, op)));
  }
  for (const auto& [index, texts] : all) {
    if (Holds<v1::Operand>(*op_.field(index)))
      TD_RETURN_IF_ERROR(FillOperand(remote, texts, op_.field(index), op));
  }
  return absl::OkStatus();
}

std::string OpFlags::Take(const std::string& field) {
  const std::vector<std::string> texts =
      std::exchange(texts_[op_.FindFieldByName(field)->index()], {});
  return texts.empty() ? "" : texts.back();
}

const std::vector<std::string>& OpFlags::Words(const std::string& field) const {
  return texts_.at(op_.FindFieldByName(field)->index());
}

}  // namespace tensord::cli
