// Finds boxes, scores, classes and images among a table's columns, by their headings.
#pragma once

#include "tensord/formats/tensor_file.h"
#include "tensord/v1/detection_ops.pb.h"

namespace tensord::cli {

struct BoxColumns {
  // `format` is the one that the caller gave, or none. The result has no `box` if the headings name
  // none.
  static absl::StatusOr<BoxColumns> Find(const std::vector<std::string>& names,
                                         v1::BoxFormat format);

  v1::BoxFormat format = v1::BOX_FORMAT_UNSPECIFIED;
  std::vector<size_t> box;  // In the order of the format.
  std::optional<size_t> score;
  std::optional<size_t> class_id;
  std::optional<size_t> image;
};

// The field of the op that gives this operand's format, or null if the operand is not boxes.
const google::protobuf::FieldDescriptor* BoxFormatFieldOf(
    const google::protobuf::FieldDescriptor& operand);

// If the table's headings name its boxes, they set the op's format, or must agree with it.
absl::StatusOr<v1::Operand> ReadBoxTable(const std::string& path,
                                         const formats::ReadOptions& options,
                                         const google::protobuf::FieldDescriptor& operand,
                                         google::protobuf::Message& op);

}  // namespace tensord::cli
