#include <algorithm>
#include <fstream>
#include <set>

#include <nlohmann/json.hpp>

#include "tensord/formats/archive.h"
#include "tensord/formats/coerce.h"
#include "tensord/formats/file.h"

namespace tensord::formats {
namespace {

using Json = nlohmann::json;

constexpr int64_t kLongestJson = 100'000'000;
constexpr const char* kMetadata = "__metadata__";
constexpr const char* kPackedKey = "tensord.dtype:";
// In the order of DType.
constexpr std::array<const char*, 11> kSafeTypes = {"BOOL", "U8",  "I8",   "U16", "I16", "I32",
                                                    "I64",  "F16", "BF16", "F32", "F64"};

// The tensors have no deeper parts, and the parser would take the last of two equal keys.
absl::StatusOr<Json> ParseIndex(const std::string& text) {
  std::set<std::string> names;
  Json index = Json::parse(text, [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > 3) throw std::invalid_argument("it is nested too deeply");
    if (depth == 1 && event == Json::parse_event_t::key && !names.insert(parsed).second) {
      throw std::invalid_argument(Quoted(parsed.get<std::string>()) + " is there twice");
    }
    return true;
  });
  if (!index.is_object()) return Invalid("expected a JSON object as the header");
  return index;
}

absl::StatusOr<Shape> Integers(const Json& entry, const char* key) {
  const Json& list = entry.at(key);
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), [](const Json& value) {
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
    if (type != DTypeName(dtype) || bytes.rank() == 0 || bytes.dim(-1) % BlockBytes(dtype) != 0 ||
        bytes.dim(-1) > INT64_MAX / 2) {
      continue;
    }
    Shape shape = bytes.shape();
    shape.back() = shape.back() / BlockBytes(dtype) * BlockElements(dtype);
    return TensorSpec::Make(dtype, shape);
  }
  return Invalid("expected whole blocks of a packed type, got ", bytes.ToString(), " as ",
                 Quoted(type));
}

class Safetensors final : public Archive {
 public:
  absl::Status Open(const std::string& path) {
    file_.open(path, std::ios::binary | std::ios::ate);
    const int64_t size = file_.tellg();
    uint64_t length = 0;
    file_.seekg(0).read(reinterpret_cast<char*>(&length), sizeof(length));
    if (!file_) return Invalid("the file is truncated: expected 8 bytes or more, got ", size);
    data_start_ = sizeof(length);
    if (const uint64_t most = std::min(kLongestJson, size - data_start_); length > most) {
      return Invalid("expected a safetensors header of at most ", most, " bytes, got ", length);
    }
    TD_ASSIGN_OR_RETURN(const std::string text, Bytes(0, static_cast<int64_t>(length)));
    data_start_ += std::ssize(text);
    try {
      TD_ASSIGN_OR_RETURN(index_, ParseIndex(text));
      return CheckPlaces(size - data_start_);
    } catch (const std::exception& error) {
      return Invalid("the header is damaged: ", Quoted(error.what()));
    }
  }

  const std::vector<std::string>& names() const override { return names_; }

  absl::StatusOr<HostTensor> Read(size_t index) override {
    const Entry& entry = entries_[index];
    const int unsigned_width = entry.type == "U32" ? 4 : (entry.type == "U64" ? 8 : 0);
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
    TD_ASSIGN_OR_RETURN(std::string bytes, Bytes(entry.offset, entry.bytes));
    if (unsigned_width > 0) {
      TD_ASSIGN_OR_RETURN(bytes, WidenUnsigned(bytes, unsigned_width));
    }
    if (dtype == DType::kU8 && !entry.packed_type.empty()) {
      TD_ASSIGN_OR_RETURN(spec, Repacked(spec, entry.packed_type));
    }
    return HostTensor{spec, std::move(bytes)};
  }

 private:
  struct Entry {
    std::string type;
    std::string packed_type;
    Shape shape;
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  absl::StatusOr<std::string> Bytes(int64_t offset, int64_t count) {
    std::string bytes(count, '\0');
    if (file_.seekg(data_start_ + offset).read(bytes.data(), count)) return bytes;
    return absl::DataLossError("the file could not be read to its end");
  }

  absl::StatusOr<Entry> EntryOf(const std::string& name, const Json& described) const {
    TD_ASSIGN_OR_RETURN(const Shape shape, Integers(described, "shape"));
    TD_ASSIGN_OR_RETURN(const Shape ends, Integers(described, "data_offsets"));
    if (ends.size() != 2 || ends[0] > ends[1]) {
      return Invalid("data_offsets: expected a start and an end, got ", ShapeText(ends));
    }
    const auto metadata = index_.find(kMetadata);
    const bool has_metadata = metadata != index_.end() && metadata->is_object();
    return Entry{described.at("dtype"), has_metadata ? metadata->value(kPackedKey + name, "") : "",
                 shape, ends[0], ends[1] - ends[0]};
  }

  // The tensors must fill the data, without gaps or overlaps.
  absl::Status CheckPlaces(int64_t data_bytes) {
    std::vector<std::tuple<int64_t, int64_t, size_t>> places;
    for (const auto& [name, described] : index_.items()) {
      if (name == kMetadata) continue;
      absl::StatusOr<Entry> entry = EntryOf(name, described);
      if (!entry.ok()) return InContext(Quoted(name), entry.status());
      places.emplace_back(entry->offset, entry->bytes, names_.size());
      names_.push_back(name);
      entries_.push_back(*std::move(entry));
    }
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

  std::ifstream file_;
  int64_t data_start_ = 0;
  Json index_;
  std::vector<std::string> names_;
  std::vector<Entry> entries_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Archive>> OpenSafetensors(const std::string& path) {
  auto archive = std::make_unique<Safetensors>();
  TD_RETURN_IF_ERROR(archive->Open(path));
  return archive;
}

absl::Status WriteSafetensors(const std::string& path,
                              std::span<const std::pair<std::string, const HostTensor*>> tensors) {
  const auto stored_type = [](const HostTensor* tensor) {
    return IsPacked(tensor->spec.dtype()) ? DType::kU8 : tensor->spec.dtype();
  };
  // The widest first, so that each is aligned for readers that map the file.
  std::vector ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(), [&](const auto& named) {
    return BlockBytes(stored_type(named.second));
  });
  Json index = Json::object();
  std::vector<std::string_view> parts(2);
  int64_t end = 0;
  for (const auto& [name, tensor] : ordered) {
    if (name == kMetadata) return Invalid("safetensors reserves the name ", kMetadata);
    if (index.contains(name)) continue;
    const TensorSpec& spec = tensor->spec;
    Shape shape = spec.shape();
    if (IsPacked(spec.dtype())) {
      shape.back() = BytesOf(spec.dtype(), shape.back());
      index[kMetadata][kPackedKey + name] = DTypeName(spec.dtype());
    }
    index[name] = {{"dtype", kSafeTypes[static_cast<int>(stored_type(tensor)) - 1]},
                   {"shape", shape},
                   {"data_offsets", {end, end + spec.bytes()}}};
    end += spec.bytes();
    parts.emplace_back(tensor->bytes);
  }
  std::string header = index.dump();
  header.append(-header.size() % 8, ' ');
  const uint64_t length = header.size();
  parts[0] = {reinterpret_cast<const char*>(&length), sizeof(length)};
  parts[1] = header;
  return WriteFile(path, parts);
}

}  // namespace tensord::formats
