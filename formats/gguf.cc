#include "tensord/formats/gguf.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "tensord/formats/file.h"

namespace tensord::formats {
namespace {

constexpr std::string_view kMagic = "GGUF";
constexpr uint32_t kDefaultAlignment = 32;

constexpr std::pair<uint32_t, DType> kTypes[] = {
    {0, DType::kF32},   {1, DType::kF16},   {2, DType::kQ4_0}, {8, DType::kQ8_0},
    {12, DType::kQ4_K}, {14, DType::kQ6_K}, {24, DType::kI8},  {25, DType::kI16},
    {26, DType::kI32},  {27, DType::kI64},  {28, DType::kF64}, {30, DType::kBF16}};
constexpr const char* kTypeNames =
    "f16, bf16, f32, f64, i8, i16, i32, i64, q4_0, q8_0, q4_k or q6_k";

// Of the metadata.
enum ValueType : uint32_t { kU16 = 2, kU32 = 4, kString = 8, kArray = 9 };
constexpr uint64_t kValueBytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

// Checks every length against what is left of the file, before it allocates or seeks.
class Reader {
 public:
  Reader(const std::string& path, uint64_t size) : file_(path, std::ios::binary), size_(size) {}

  uint64_t position() const { return position_; }

  void Rewind() {
    position_ = 0;
    file_.seekg(0);
  }

  absl::Status Skip(uint64_t count, uint64_t each = 1) {
    TD_RETURN_IF_ERROR(Advance(count, each));
    // Seeking drops the stream's buffer, which is slow for a vocabulary of many short strings.
    if (count * each < 4096) {
      file_.ignore(static_cast<std::streamsize>(count * each));
    } else {
      file_.seekg(static_cast<std::streamoff>(position_));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> Bytes(uint64_t count) {
    TD_RETURN_IF_ERROR(Advance(count, 1));
    std::string bytes(count, '\0');
    if (file_.read(bytes.data(), static_cast<std::streamsize>(count))) return bytes;
    return absl::ErrnoToStatus(errno, "reading");
  }

  template <typename T>
  absl::StatusOr<T> Number() {
    TD_ASSIGN_OR_RETURN(const std::string bytes, Bytes(sizeof(T)));
    T value = 0;
    bytes.copy(reinterpret_cast<char*>(&value), sizeof(T));
    return value;
  }

  absl::StatusOr<std::string> Name() {
    TD_ASSIGN_OR_RETURN(const uint64_t length, Number<uint64_t>());
    if (length > 65535) return Invalid("expected a name of at most 65535 bytes, got ", length);
    return Bytes(length);
  }

  absl::Status SkipValues(uint32_t type, uint64_t count, int depth = 0) {
    if (type >= std::size(kValueBytes)) return Invalid("expected a known value type, got ", type);
    if (depth > 8) return Invalid("expected arrays nested at most 8 deep");
    if (kValueBytes[type] > 0) return Skip(count, kValueBytes[type]);
    for (uint64_t i = 0; i < count; ++i) {
      uint32_t inner = 0;  // A string is an array of bytes.
      if (type == kArray) {
        TD_ASSIGN_OR_RETURN(inner, Number<uint32_t>());
      }
      TD_ASSIGN_OR_RETURN(const uint64_t length, Number<uint64_t>());
      TD_RETURN_IF_ERROR(SkipValues(inner, length, depth + 1));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Advance(uint64_t count, uint64_t each) {
    if (count > (size_ - position_) / each) {
      return Invalid("the file is cut short: it has ", size_,
                     " bytes, and more are expected after byte ", position_);
    }
    position_ += count * each;
    return absl::OkStatus();
  }

  std::ifstream file_;
  const uint64_t size_;
  uint64_t position_ = 0;
};

struct GgufMetadata {
  uint32_t alignment = kDefaultAlignment;  // Of the data.
  uint16_t shard = 0;
  uint16_t shards = 0;
};

absl::StatusOr<GgufMetadata> ReadMetadata(Reader& reader, uint64_t count) {
  GgufMetadata metadata;
  for (uint64_t i = 0; i < count; ++i) {
    TD_ASSIGN_OR_RETURN(const std::string key, reader.Name());
    TD_ASSIGN_OR_RETURN(const uint32_t type, reader.Number<uint32_t>());
    if (key == "general.alignment") {
      TD_ASSIGN_OR_RETURN(metadata.alignment, reader.Number<uint32_t>());
      if (type != kU32 || metadata.alignment == 0) return Invalid(key, ": expected a u32 above 0");
    } else if (type == kU16 && (key == "split.no" || key == "split.count")) {
      TD_ASSIGN_OR_RETURN((key == "split.no" ? metadata.shard : metadata.shards),
                          reader.Number<uint16_t>());
    } else {
      TD_RETURN_IF_ERROR(reader.SkipValues(type, 1));
    }
  }
  return metadata;
}

struct Record {
  Shape shape;
  uint32_t type;
  uint64_t offset;
};

absl::StatusOr<Record> ReadRecord(Reader& reader) {
  Record record = {};
  TD_ASSIGN_OR_RETURN(const uint32_t rank, reader.Number<uint32_t>());
  if (rank > kMaxRank) return Invalid("expected a rank of at most ", kMaxRank, ", got ", rank);
  record.shape.resize(rank);
  for (uint32_t axis = rank; axis > 0; --axis) {
    TD_ASSIGN_OR_RETURN(record.shape[axis - 1], reader.Number<int64_t>());
  }
  TD_ASSIGN_OR_RETURN(record.type, reader.Number<uint32_t>());
  TD_ASSIGN_OR_RETURN(record.offset, reader.Number<uint64_t>());
  return record;
}

class Gguf final : public Archive {
 public:
  Gguf(const std::string& path, uint64_t size) : reader_(path, size) {}

  absl::Status ReadIndex() {
    TD_ASSIGN_OR_RETURN(const std::string magic, reader_.Bytes(kMagic.size()));
    if (magic != kMagic) return Invalid("expected a GGUF file, got one that starts otherwise");
    TD_ASSIGN_OR_RETURN(const uint32_t version, reader_.Number<uint32_t>());
    if (version != 2 && version != 3) {
      return Invalid("expected GGUF version 2 or 3, little-endian, got version ", version);
    }
    TD_ASSIGN_OR_RETURN(const uint64_t tensors, reader_.Number<uint64_t>());
    TD_ASSIGN_OR_RETURN(const uint64_t keys, reader_.Number<uint64_t>());
    TD_ASSIGN_OR_RETURN(metadata_, ReadMetadata(reader_, keys));
    const uint32_t alignment = metadata_.alignment;
    for (uint64_t i = 0; i < tensors; ++i) {
      TD_ASSIGN_OR_RETURN(names_.emplace_back(), reader_.Name());
      TD_ASSIGN_OR_RETURN(records_.emplace_back(), ReadRecord(reader_));
    }
    data_start_ = (reader_.position() + alignment - 1) / alignment * alignment;
    return absl::OkStatus();
  }

  const std::vector<std::string>& names() const override { return names_; }

  std::string shard() const override {
    return metadata_.shards > 1 ? absl::StrCat("shard ", metadata_.shard + 1, " of ",
                                               metadata_.shards, " of a split GGUF")
                                : "";
  }

  absl::StatusOr<HostTensor> Read(size_t index) override {
    const Record& record = records_[index];
    const auto* type = std::ranges::find(kTypes, record.type, &std::pair<uint32_t, DType>::first);
    if (type == std::end(kTypes)) {
      return Invalid("expected ", kTypeNames, ", got GGUF's type ", record.type);
    }
    TD_ASSIGN_OR_RETURN(const TensorSpec spec, TensorSpec::Make(type->second, record.shape));
    reader_.Rewind();
    TD_RETURN_IF_ERROR(reader_.Skip(data_start_));
    TD_RETURN_IF_ERROR(reader_.Skip(record.offset));
    TD_ASSIGN_OR_RETURN(std::string bytes, reader_.Bytes(spec.bytes()));
    return HostTensor{spec, std::move(bytes)};
  }

 private:
  Reader reader_;
  GgufMetadata metadata_;
  std::vector<std::string> names_;
  std::vector<Record> records_;
  uint64_t data_start_ = 0;
};

template <typename T>
void Append(std::string& header, T value) {
  header.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

std::string PaddingAfter(size_t bytes) { return std::string(-bytes % kDefaultAlignment, '\0'); }

}  // namespace

absl::StatusOr<std::unique_ptr<Archive>> OpenGguf(const std::string& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return absl::ErrnoToStatus(error.value(), "opening it");
  auto gguf = std::make_unique<Gguf>(path, size);
  TD_RETURN_IF_ERROR(gguf->ReadIndex());
  return gguf;
}

absl::Status WriteGguf(const std::string& path, const std::string& name, const HostTensor& tensor) {
  const TensorSpec& spec = tensor.spec;
  const auto* type = std::ranges::find(kTypes, spec.dtype(), &std::pair<uint32_t, DType>::second);
  if (type == std::end(kTypes)) {
    return Invalid("a GGUF file holds ", kTypeNames, ", got ", DTypeName(spec.dtype()));
  }
  std::string header(kMagic);
  Append<uint32_t>(header, 3);
  Append<uint64_t>(header, 1);  // Tensors.
  Append<uint64_t>(header, 0);  // Keys.
  Append<uint64_t>(header, name.size());
  header += name;
  Append<uint32_t>(header, spec.rank());
  for (int axis = spec.rank() - 1; axis >= 0; --axis) Append<uint64_t>(header, spec.dim(axis));
  Append<uint32_t>(header, type->first);
  Append<uint64_t>(header, 0);  // The offset.
  return WriteFile(
      path, {header, PaddingAfter(header.size()), tensor.bytes, PaddingAfter(tensor.bytes.size())});
}

}  // namespace tensord::formats
