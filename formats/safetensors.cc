#include "tensord/formats/safetensors.h"

#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>

#include "tensord/formats/coerce.h"
#include "tensord/formats/file.h"

namespace tensord::formats {
namespace {

using HeaderJson = nlohmann::json;

constexpr int64_t kLongestJson = 100'000'000;
constexpr const char* kMetadata = "__metadata__";
constexpr const char* kPackedKey = "tensord.dtype:";
// In the order of DType.
constexpr std::array<const char*, 11> kSafeTypes = {"BOOL", "U8",  "I8",   "U16", "I16", "I32",
                                                    "I64",  "F16", "BF16", "F32", "F64"};

// Refuses a header that is nested too deeply, or that names a tensor twice, where the parser would
// silently keep the last. This is a separate pass because a parser with a callback takes quadratic
// time.
class IndexChecker final : public nlohmann::json_sax<HeaderJson> {
 public:
  bool start_object(size_t /*size*/) override { return Descend(); }
  bool start_array(size_t /*size*/) override { return Descend(); }
  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return --depth_ >= 0; }
  bool key(std::string& name) override {
    if (depth_ == 1 && !names_.insert(name).second) {
      throw std::invalid_argument(Quoted(name) + " is there twice");
    }
    return true;
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(int64_t /*value*/) override { return true; }
  bool number_unsigned(uint64_t /*value*/) override { return true; }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(HeaderJson::binary_t& /*value*/) override { return true; }
  // The second pass reports it.
  bool parse_error(size_t /*place*/, const std::string& /*token*/,
                   const HeaderJson::exception& /*error*/) override {
    return false;
  }

 private:
  bool Descend() {
    if (++depth_ > 4) throw std::invalid_argument("it is nested too deeply");
    return true;
  }

  int depth_ = 0;
  std::set<std::string> names_;
};

absl::StatusOr<HeaderJson> ParseIndex(const std::string& text) {
  IndexChecker checker;
  HeaderJson::sax_parse(text, &checker);
  HeaderJson index = HeaderJson::parse(text);
  if (!index.is_object()) return Invalid("expected a JSON object as the header");
  return index;
}

absl::StatusOr<Shape> Integers(const HeaderJson& entry, const char* key) {
  const HeaderJson& list = entry.at(key);
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), [](const HeaderJson& value) {
        return value.is_number_unsigned() && value.get<uint64_t>() <= INT64_MAX;
      })) {
    return Invalid(key, ": expected a list of counts, got ", Quoted(list.dump()));
  }
  return list.get<Shape>();
}

absl::StatusOr<TensorSpec> Repacked(const TensorSpec& bytes, const std::string& type) {
  for (auto number = static_cast<int>(DType::kI4); number <= static_cast<int>(DType::kQ6_K);
       ++number) {
    const auto dtype = static_cast<DType>(number);
    if (type != DTypeName(dtype) || bytes.rank() == 0 || bytes.dim(-1) % BlockBytes(dtype) != 0) {
      continue;
    }
    Shape shape = bytes.shape();
    shape.back() = shape.back() / BlockBytes(dtype) * BlockElements(dtype);
    return TensorSpec::Make(dtype, shape);
  }
  return Invalid("expected whole blocks of a packed type, got ", bytes.ToString(), " as ",
                 Quoted(type));
}

DType StoredType(const TensorSpec& spec) {
  return IsPacked(spec.dtype()) ? DType::kU8 : spec.dtype();
}

// 0 unless it is one of the unsigned types that are read as i64.
int UnsignedWidth(const std::string& type) { return type == "U32" ? 4 : (type == "U64" ? 8 : 0); }

}  // namespace

absl::StatusOr<std::unique_ptr<Safetensors>> Safetensors::Open(const std::string& path) {
  auto archive = std::make_unique<Safetensors>();
  std::ifstream& file = archive->file_;
  file.open(path, std::ios::binary | std::ios::ate);
  if (!file) return absl::ErrnoToStatus(errno, "opening it");
  const int64_t size = file.tellg();
  uint64_t length = 0;
  file.seekg(0).read(reinterpret_cast<char*>(&length), sizeof(length));
  if (!file) return Invalid("the file is truncated: expected 8 bytes or more, got ", size);
  if (const uint64_t most = std::min(kLongestJson, size - 8); length > most) {
    return Invalid("expected a safetensors header of at most ", most, " bytes, got ", length);
  }
  std::string text(length, '\0');
  TD_RETURN_IF_ERROR(archive->ReadData(sizeof(length), text));
  archive->header_ = std::string(reinterpret_cast<char*>(&length), sizeof(length)) + text;
  try {
    TD_RETURN_IF_ERROR(archive->ReadIndex(text));
  } catch (const std::exception& error) {
    // The parser ends its message with the bytes that it read last, which need not be text.
    const std::string_view cause = error.what();
    return Invalid("the header is damaged: ", Quoted(cause.substr(0, cause.find("; last read"))));
  }
  TD_RETURN_IF_ERROR(archive->CheckPlaces(size - std::ssize(archive->header_)));
  return archive;
}

absl::StatusOr<TensorSpec> Safetensors::SpecOf(size_t index) const {
  const Entry& entry = entries_[index];
  const int unsigned_width = UnsignedWidth(entry.type);
  const auto* known = std::find(kSafeTypes.begin(), kSafeTypes.end(),
                                unsigned_width > 0 ? std::string("I64") : entry.type);
  if (known == kSafeTypes.end()) {
    return Invalid("expected bool, integers, or floats of 16 bits or more, got ",
                   Quoted(entry.type));
  }
  const auto dtype = static_cast<DType>(known - kSafeTypes.begin() + 1);
  TD_ASSIGN_OR_RETURN(TensorSpec spec, TensorSpec::Make(dtype, entry.shape));
  if (const int64_t bytes = spec.bytes() / (unsigned_width == 4 ? 2 : 1); bytes != entry.bytes) {
    return Invalid("expected ", bytes, " bytes for ", entry.type, " ", ShapeText(entry.shape),
                   ", got ", entry.bytes);
  }
  const auto packed = metadata_.find(kPackedKey + names_[index]);
  if (dtype != DType::kU8 || packed == metadata_.end()) return spec;
  return Repacked(spec, packed->second);
}

absl::StatusOr<HostTensor> Safetensors::Read(size_t index) {
  const Entry& entry = entries_[index];
  TD_ASSIGN_OR_RETURN(const TensorSpec spec, SpecOf(index));
  std::string bytes(entry.bytes, '\0');
  TD_RETURN_IF_ERROR(ReadData(entry.offset, bytes));
  if (const int width = UnsignedWidth(entry.type)) {
    TD_ASSIGN_OR_RETURN(bytes, WidenUnsigned(bytes, width));
  }
  return HostTensor{spec, std::move(bytes)};
}

absl::Status Safetensors::ReadData(int64_t offset, std::span<char> part) {
  if (file_.seekg(std::ssize(header_) + offset).read(part.data(), std::ssize(part))) {
    return absl::OkStatus();
  }
  return absl::DataLossError("the file could not be read to its end");
}

absl::Status Safetensors::ReadIndex(const std::string& text) {
  TD_ASSIGN_OR_RETURN(const HeaderJson index, ParseIndex(text));
  for (const auto& [name, described] : index.items()) {
    if (name == kMetadata) {
      for (const auto& [key, value] : described.items()) {
        if (value.is_string()) metadata_[key] = value;
      }
      continue;
    }
    TD_ASSIGN_OR_RETURN(const Shape shape, InContext(Quoted(name), Integers(described, "shape")));
    TD_ASSIGN_OR_RETURN(const Shape ends,
                        InContext(Quoted(name), Integers(described, "data_offsets")));
    if (ends.size() != 2 || ends[0] > ends[1]) {
      return Invalid(Quoted(name), ": data_offsets: expected a start and an end, got ",
                     ShapeText(ends));
    }
    entries_.push_back({described.at("dtype"), shape, ends[0], ends[1] - ends[0]});
    names_.push_back(name);
  }
  return absl::OkStatus();
}

// The tensors must fill the data, without gaps or overlaps.
absl::Status Safetensors::CheckPlaces(int64_t data_bytes) const {
  std::vector<std::tuple<int64_t, int64_t, size_t>> places;
  places.reserve(entries_.size());
  for (const Entry& entry : entries_) places.emplace_back(entry.offset, entry.bytes, places.size());
  std::ranges::sort(places);
  int64_t end = 0;
  for (const auto& [offset, bytes, index] : places) {
    if (offset != end) {
      return Invalid(Quoted(names_[index]), ": expected its data at ", end, ", got ", offset);
    }
    end += bytes;
  }
  if (end == data_bytes) return absl::OkStatus();
  return Invalid(end > data_bytes ? "the file is truncated: " : "", "expected ", end,
                 " bytes of data, got ", data_bytes);
}

std::string SafetensorsHeader(std::span<const std::pair<std::string, TensorSpec>> tensors,
                              const Safetensors::Metadata& metadata) {
  HeaderJson index = HeaderJson::object();
  if (!metadata.empty()) index[kMetadata] = metadata;
  int64_t end = 0;
  for (const auto& [name, spec] : tensors) {
    Shape shape = spec.shape();
    if (IsPacked(spec.dtype())) {
      shape.back() = BytesOf(spec.dtype(), shape.back());
      index[kMetadata][kPackedKey + name] = DTypeName(spec.dtype());
    }
    index[name] = {{"dtype", kSafeTypes[static_cast<int>(StoredType(spec)) - 1]},
                   {"shape", shape},
                   {"data_offsets", {end, end + spec.bytes()}}};
    end += spec.bytes();
  }
  std::string text = index.dump();
  text.append(-text.size() % 8, ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text;
}

absl::Status WriteSafetensors(const std::string& path,
                              std::span<const std::pair<std::string, const HostTensor*>> tensors) {
  // The widest first, so that each is aligned for readers that map the file.
  std::vector ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(), [](const auto& named) {
    return BlockBytes(StoredType(named.second->spec));
  });
  std::set<std::string> names;
  std::vector<std::pair<std::string, TensorSpec>> specs;
  std::vector<std::string_view> parts(1);
  for (const auto& [name, tensor] : ordered) {
    if (name == kMetadata) return Invalid("safetensors reserves the name ", kMetadata);
    if (!names.insert(name).second) continue;
    specs.emplace_back(name, tensor->spec);
    parts.emplace_back(tensor->bytes);
  }
  const std::string header = SafetensorsHeader(specs, {});
  parts[0] = header;
  return WriteFile(path, parts);
}

}  // namespace tensord::formats
