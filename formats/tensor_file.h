// The files that tensors are read from, by extension. PATH:NAME picks one tensor from a file that
// has several.
#pragma once

#include <optional>

#include "tensord/formats/archive.h"
#include "tensord/formats/table.h"

namespace tensord::formats {

// The type and shape that the caller needs. A text file has no type, and gives f32 by default.
struct Wanted {
  enum Kind {
    kAny,
    kFloats,    // f64 and integers become f32.
    kIntegers,  // Floats become i64, if they are whole.
  };

  Kind kind = kAny;
  std::optional<DType> dtype;  // If set, exactly this type. It overrides `kind`.
  bool vector = false;         // One line of text is a vector, not a matrix of one row.
  bool keeps_codes = false;    // With kFloats, 8-bit and 16-bit integers are not converted.
  ReadOptions reading;
};

inline constexpr const char* kTensorExtensions =
    ".npy, .npz, .safetensors, .gguf, .csv, .tsv, .txt, .png or .jpg";

bool NamesTensorFile(const std::string& text);
bool NamesTable(const std::string& path);

absl::StatusOr<Table> ReadTable(const std::string& path, const ReadOptions& options);
// What ReadTensorFile makes of a table's numbers.
absl::StatusOr<HostTensor> TableAsWanted(HostTensor numbers, const Wanted& wanted);

// A path with no known extension is read as a .npy file.
absl::StatusOr<HostTensor> ReadTensorFile(const std::string& text, const Wanted& wanted = {});

// Opens a .safetensors, .npz or .gguf file. It fails if two tensors have the same name.
absl::StatusOr<std::unique_ptr<Archive>> OpenArchive(const std::string& path);

}  // namespace tensord::formats
