// The files that tensors are read from, by extension. PATH:NAME picks one of a file's several.
#pragma once

#include <optional>

#include "tensord/formats/archive.h"
#include "tensord/formats/table.h"

namespace tensord::formats {

// What the tensor is for. Text has no type of its own, and by default gives f32.
struct Wanted {
  enum Kind {
    kAny,
    kFloats,    // f64 and integers become f32.
    kIntegers,  // Floats become i64, if they are whole.
  };

  Kind kind = kAny;
  std::optional<DType> dtype;  // In place of the kind: exactly this.
  bool vector = false;         // One line of text is a vector, not a matrix of one row.
  bool keeps_codes = false;    // Integers of 8 or 16 bits stay so, even where floats are wanted.
  ReadOptions reading;
};

inline constexpr const char* kTensorExtensions =
    ".npy, .npz, .safetensors, .gguf, .csv, .tsv, .txt, .png or .jpg";

bool NamesTensorFile(const std::string& text);
bool NamesTable(const std::string& path);

absl::StatusOr<Table> ReadTable(const std::string& path, const ReadOptions& options);
// What ReadTensorFile makes of a table's numbers.
absl::StatusOr<HostTensor> TableAsWanted(HostTensor numbers, const Wanted& wanted);

// Text with no known extension is read as a .npy file.
absl::StatusOr<HostTensor> ReadTensorFile(const std::string& text, const Wanted& wanted = {});

// A .safetensors, .npz or .gguf file. Its names differ.
absl::StatusOr<std::unique_ptr<Archive>> OpenArchive(const std::string& path);

}  // namespace tensord::formats
