#include "tensord/cli/op_syntax.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <google/protobuf/descriptor.pb.h>

#include "tensord/v1/detection_ops.pb.h"

extern "C" const char tensord_descriptors_begin[], tensord_descriptors_end[];

namespace tensord::cli {
namespace {

using google::protobuf::SourceLocation;

// The same field, with its comments.
const FieldDescriptor& Commented(const FieldDescriptor& field) {
  static const auto* const pool = [] {
    google::protobuf::FileDescriptorSet files;
    files.ParseFromArray(tensord_descriptors_begin,
                         static_cast<int>(tensord_descriptors_end - tensord_descriptors_begin));
    auto* built = new google::protobuf::DescriptorPool;
    for (const auto& file : files.file()) built->BuildFile(file);
    return built;
  }();
  return *pool->FindFieldByName(field.full_name());
}

template <typename Declaration>
SourceLocation LocationOf(const Declaration& declaration) {
  SourceLocation location;
  declaration.GetSourceLocation(&location);
  return location;
}

std::string OneLine(const std::string& comment) {
  return absl::StrJoin(absl::StrSplit(comment, absl::ByAnyChar(" \n"), absl::SkipEmpty()), " ");
}

}  // namespace

bool IsPositional(const FieldDescriptor& field) {
  return Holds<v1::Operand>(field) && !field.has_optional_keyword() && !IsCompanion(field);
}

std::string FlagName(const FieldDescriptor& field) {
  return IsPositional(field) ? absl::AsciiStrToUpper(field.name()) : "--" + Dashed(field.name());
}

std::string FieldHelp(const FieldDescriptor& field) {
  return OneLine(LocationOf(Commented(field)).leading_comments);
}

std::string OpSummary(const FieldDescriptor& kind) {
  const FieldDescriptor& field = Commented(kind);
  return OneLine(LocationOf(field).leading_comments +
                 LocationOf(*field.message_type()).leading_comments);
}

std::string FamilyStartingAt(const FieldDescriptor& kind) {
  return OneLine(absl::StrJoin(LocationOf(Commented(kind)).leading_detached_comments, ""));
}

}  // namespace tensord::cli
