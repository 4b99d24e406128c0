#include "tensord/formats/tensor_file.h"

#include <algorithm>
#include <fstream>
#include <set>

#include <absl/strings/str_join.h>

#include "tensord/core/nearest.h"
#include "tensord/formats/coerce.h"
#include "tensord/formats/file.h"
#include "tensord/formats/gguf.h"
#include "tensord/formats/npy.h"
#include "tensord/formats/picture.h"
#include "tensord/formats/safetensors.h"

namespace tensord::formats {
namespace {

constexpr std::array kOfSeveral = {".gguf", ".npz", ".safetensors"};
constexpr std::array kTables = {".csv", ".tsv", ".txt"};
constexpr std::array kPictures = {".png", ".jpg", ".jpeg"};

bool HasAny(const std::string& path, std::span<const char* const> extensions) {
  return std::ranges::any_of(extensions, [&](const char* it) { return HasExtension(path, it); });
}

// PATH and NAME.
std::pair<std::string, std::optional<std::string>> SplitName(const std::string& text) {
  for (size_t colon = text.find(':'); colon != std::string::npos;
       colon = text.find(':', colon + 1)) {
    std::string path = text.substr(0, colon);
    if (HasAny(path, kOfSeveral)) return {std::move(path), text.substr(colon + 1)};
  }
  return {text, std::nullopt};
}

absl::StatusOr<std::unique_ptr<Archive>> OpenByExtension(const std::string& path) {
  if (HasExtension(path, ".gguf")) return OpenGguf(path);
  if (HasExtension(path, ".npz")) return OpenNpz(path);
  return Safetensors::Open(path);
}

absl::StatusOr<HostTensor> ReadMember(Archive& archive, const std::optional<std::string>& name) {
  const std::vector<std::string>& names = archive.names();
  const auto found = name ? std::ranges::find(names, *name) : names.begin();
  if (found != names.end() && (name || names.size() == 1)) {
    return InContext(Quoted(*found), archive.Read(found - names.begin()));
  }
  std::vector<std::string> shown;
  for (size_t i = 0; i < std::min<size_t>(names.size(), 8); ++i) shown.push_back(Quoted(names[i]));
  if (shown.size() < names.size()) shown.emplace_back("...");
  const std::string held =
      absl::StrCat("it has ", names.size(), ": ", absl::StrJoin(shown, ", "),
                   archive.shard().empty() ? "" : ", and is " + archive.shard());
  if (name)
    return absl::NotFoundError(
        absl::StrCat("no tensor is named ", Quoted(*name), "; ", held, DidYouMean(*name, names)));
  return Invalid("expected one tensor, or FILE:NAME; ", held);
}

// f32 unless that would change an integer.
DType TypeForText(const HostTensor& table) {
  const auto inexact = [](int64_t value) { return value < -(1 << 24) || value > 1 << 24; };
  return table.spec.dtype() == DType::kI64 && std::ranges::any_of(table.values<int64_t>(), inexact)
             ? DType::kI64
             : DType::kF32;
}

absl::StatusOr<HostTensor> AsWanted(HostTensor tensor, const Wanted& wanted, bool is_text) {
  if (is_text && wanted.vector && tensor.spec.rank() == 2 && tensor.spec.dim(0) == 1) {
    TD_ASSIGN_OR_RETURN(tensor.spec, TensorSpec::Make(tensor.spec.dtype(), {tensor.spec.dim(1)}));
  }
  DType dtype = tensor.spec.dtype();
  if (wanted.dtype) {
    dtype = *wanted.dtype;
  } else if (wanted.kind == Wanted::kFloats) {
    const bool stays = wanted.keeps_codes && BlockBytes(dtype) <= 2;
    if ((IsInteger(dtype) && !stays) || dtype == DType::kF64) dtype = DType::kF32;
  } else if (wanted.kind == Wanted::kIntegers) {
    if (IsFloat(dtype)) dtype = DType::kI64;
  } else if (is_text) {
    dtype = TypeForText(tensor);
  }
  return Coerce(std::move(tensor), dtype);
}

absl::StatusOr<HostTensor> ReadAsStored(const std::string& path,
                                        const std::optional<std::string>& name,
                                        const ReadOptions& options) {
  if (HasAny(path, kPictures)) return ReadPixels(path);
  if (HasAny(path, kOfSeveral)) {
    TD_ASSIGN_OR_RETURN(const std::unique_ptr<Archive> archive, OpenArchive(path));
    return InContext(Quoted(path), ReadMember(*archive, name));
  }
  if (NamesTable(path)) {
    TD_ASSIGN_OR_RETURN(const Table table, ReadTable(path, options));
    return InContext(Quoted(path), table.AllNumbers());
  }
  absl::StatusOr<HostTensor> tensor = ReadNpy(path);
  if (!absl::IsInvalidArgument(tensor.status()) || HasExtension(path, ".npy")) return tensor;
  return Invalid(tensor.status().message(), "; the extension says how to read a file, and must be ",
                 kTensorExtensions);
}

}  // namespace

bool NamesTensorFile(const std::string& text) {
  const std::string path = SplitName(text).first;
  return HasExtension(path, ".npy") || HasAny(path, kOfSeveral) || HasAny(path, kTables) ||
         HasAny(path, kPictures);
}

bool NamesTable(const std::string& path) { return HasAny(path, kTables); }

absl::StatusOr<Table> ReadTable(const std::string& path, const ReadOptions& options) {
  TD_ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  return InContext(Quoted(path), Table::Parse(file, options.For(Quoted(path))));
}

absl::StatusOr<HostTensor> TableAsWanted(HostTensor numbers, const Wanted& wanted) {
  return AsWanted(std::move(numbers), wanted, true);
}

absl::StatusOr<HostTensor> ReadTensorFile(const std::string& text, const Wanted& wanted) {
  const auto [path, name] = SplitName(text);
  TD_ASSIGN_OR_RETURN(HostTensor tensor, ReadAsStored(path, name, wanted.reading));
  return InContext(Quoted(text), AsWanted(std::move(tensor), wanted, HasAny(path, kTables)));
}

absl::StatusOr<std::unique_ptr<Archive>> OpenArchive(const std::string& path) {
  if (!HasAny(path, kOfSeveral)) {
    return Invalid("expected a path that ends in .safetensors, .npz or .gguf, got ", Quoted(path));
  }
  if (std::ifstream(path).peek() == EOF) TD_RETURN_IF_ERROR(ReadFile(path).status());
  TD_ASSIGN_OR_RETURN(auto archive, InContext(Quoted(path), OpenByExtension(path)));
  std::set<std::string_view> seen;
  for (const std::string& name : archive->names()) {
    if (seen.insert(name).second) continue;
    return Invalid(Quoted(path), ": expected each name once, got ", Quoted(name), " twice");
  }
  return archive;
}

}  // namespace tensord::formats
