#include "tensord/formats/npy.h"

#include <algorithm>
#include <cstring>
#include <regex>

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "tensord/formats/coerce.h"
#include "tensord/formats/file.h"

namespace tensord::formats {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr size_t kLongestHeader = 4096;

constexpr std::pair<const char*, DType> kNpyTypes[] = {
    {"b1", DType::kBool}, {"u1", DType::kU8},  {"i1", DType::kI8},  {"u2", DType::kU16},
    {"i2", DType::kI16},  {"i4", DType::kI32}, {"i8", DType::kI64}, {"f2", DType::kF16},
    {"V2", DType::kBF16}, {"f4", DType::kF32}, {"f8", DType::kF64}};

struct Header {
  TensorSpec spec;
  bool big_endian = false;
  bool fortran_order = false;
  bool to_widen = false;  // It is u32 or u64, and the spec has the signed type of that width.
};

// An entry of the header's dictionary. `value` is a regular expression, and In() returns what its
// one group matches.
class Field {
 public:
  Field(const char* key, const char* value)
      : key_(key), entry_(absl::StrCat("['\"]", key, "['\"] *: *", value)) {}

  absl::StatusOr<std::string> In(const std::string& header) const {
    std::smatch match;
    if (std::regex_search(header, match, entry_)) return match[1].str();
    return Invalid("expected a plain ", key_, " in the header, got ", Quoted(header));
  }

 private:
  const char* key_;
  std::regex entry_;
};

absl::StatusOr<Header> ParseHeader(const std::string& text) {
  static const Field kType("descr", R"(['"]([<>|=][^'"]*)['"])");
  static const Field kOrder("fortran_order", "(True|False)");
  static const Field kDims("shape", R"(\(([^)]*)\))");
  TD_ASSIGN_OR_RETURN(const std::string type, kType.In(text));
  TD_ASSIGN_OR_RETURN(const std::string order, kOrder.In(text));
  TD_ASSIGN_OR_RETURN(const std::string dims, kDims.In(text));
  const bool to_widen = type.ends_with("u4") || type.ends_with("u8");
  const std::string code = to_widen ? "i" + type.substr(2) : type.substr(1);
  const auto* known = std::find_if(std::begin(kNpyTypes), std::end(kNpyTypes),
                                   [&](const auto& entry) { return code == entry.first; });
  if (known == std::end(kNpyTypes)) {
    return Invalid("expected bool, integers, float16, bfloat16, float32 or float64, got the type ",
                   Quoted(type));
  }
  Shape shape;
  // Python 2 wrote an L after each dimension.
  for (const absl::string_view dim :
       absl::StrSplit(dims, absl::ByAnyChar(", L"), absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(dim, &shape.emplace_back())) {
      return Invalid("expected integers in the shape, got ", Quoted(dims));
    }
  }
  TD_ASSIGN_OR_RETURN(TensorSpec spec, TensorSpec::Make(known->second, std::move(shape)));
  return Header{std::move(spec), type[0] == '>', order == "True", to_widen};
}

std::string FromFortranOrder(const TensorSpec& spec, const std::string& source) {
  const int width = BlockBytes(spec.dtype());
  Shape strides(spec.rank(), width);
  for (int axis = 1; axis < spec.rank(); ++axis)
    strides[axis] = strides[axis - 1] * spec.dim(axis - 1);
  std::string result(source.size(), '\0');
  Shape index(spec.rank(), 0);
  int64_t from = 0;
  for (size_t to = 0; to < result.size(); to += width) {
    std::memcpy(&result[to], &source[from], width);
    for (int axis = spec.rank() - 1; axis >= 0; --axis) {
      from += strides[axis];
      if (++index[axis] < spec.dim(axis)) break;
      from -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return result;
}

// What comes before the data. The type is not packed.
std::string NpyHeader(const TensorSpec& spec) {
  const auto* type = std::find_if(std::begin(kNpyTypes), std::end(kNpyTypes),
                                  [&](const auto& entry) { return entry.second == spec.dtype(); });
  std::string text =
      absl::StrCat("{'descr': '", BlockBytes(spec.dtype()) == 1 ? "|" : "<", type->first,
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(spec.shape(), ", "),
                   spec.rank() == 1 ? "," : "", "), }");
  // The data starts at a multiple of 64 bytes.
  text.append(63 - (10 + text.size()) % 64, ' ').push_back('\n');
  return std::string(kNpyMagic) +
         std::string{1, 0, static_cast<char>(text.size() & 0xFF),
                     static_cast<char>(text.size() >> 8)} +
         text;
}

absl::Status Truncated(const char* part, size_t expected, size_t got) {
  return Invalid("the file is truncated: expected ", expected, " bytes of ", part, ", got ", got);
}

}  // namespace

absl::StatusOr<HostTensor> ParseNpy(std::string file) {
  if (!file.starts_with(kNpyMagic)) {
    return Invalid("expected a .npy file, which starts with \\x93NUMPY, got ",
                   Quoted(std::string_view(file).substr(0, kNpyMagic.size())));
  }
  const int version = file.size() > 6 ? file[6] : 1;
  if (version < 1 || version > 3) return Invalid("expected .npy version 1, 2 or 3, got ", version);
  const size_t prefix = version == 1 ? 10 : 12;
  if (file.size() < prefix) return Truncated("header", prefix, file.size());
  uint32_t length = 0;
  std::memcpy(&length, &file[8], prefix - 8);
  if (length > kLongestHeader) {
    return Invalid("expected a header of at most ", kLongestHeader, " bytes, got ", length);
  }
  if (file.size() < prefix + length) return Truncated("header", prefix + length, file.size());
  TD_ASSIGN_OR_RETURN(const Header header, ParseHeader(file.substr(prefix, length)));

  file.erase(0, prefix + length);
  const TensorSpec& spec = header.spec;
  if (file.size() < static_cast<size_t>(spec.bytes())) {
    return Truncated(absl::StrCat("data for ", spec.ToString()).c_str(), spec.bytes(), file.size());
  }
  TD_RETURN_IF_ERROR(CheckByteCount(spec, file.size()));
  const int width = BlockBytes(spec.dtype());
  for (auto at = file.begin(); header.big_endian && at != file.end(); at += width) {
    std::reverse(at, at + width);
  }
  if (header.fortran_order) file = FromFortranOrder(spec, file);
  if (!header.to_widen) return HostTensor{spec, std::move(file)};
  TD_ASSIGN_OR_RETURN(std::string wide, WidenUnsigned(file, width));
  return HostTensor::Make(DType::kI64, spec.shape(), std::move(wide));
}

absl::StatusOr<HostTensor> ReadNpy(const std::string& path) {
  TD_ASSIGN_OR_RETURN(std::string file, ReadFile(path));
  return InContext(Quoted(path), ParseNpy(std::move(file)));
}

absl::Status WriteNpy(const std::string& path, const HostTensor& tensor) {
  if (IsPacked(tensor.spec.dtype())) {
    return Invalid("a .npy file cannot hold ", DTypeName(tensor.spec.dtype()),
                   "; dequantize it first, or write a .gguf file");
  }
  return WriteFile(path, {NpyHeader(tensor.spec), tensor.bytes});
}

}  // namespace tensord::formats
