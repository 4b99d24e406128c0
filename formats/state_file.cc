#include "tensord/formats/state_file.h"

#include <fcntl.h>

#include <absl/strings/numbers.h>

#include "tensord/core/descriptor.h"
#include "tensord/formats/sha256.h"
#include "tensord/proto/convert.h"

namespace tensord::formats {
namespace {

constexpr const char* kStateVersion = "1";
constexpr const char* kVersionKey = "tensord.version";
constexpr const char* kNameKey = "tensord.name";
constexpr const char* kExpiryKey = "tensord.expiry_ms";
constexpr const char* kTensorVersionKey = "tensord.tensor_version";
constexpr const char* kChecksumKey = "tensord.sha256";

// A name cannot imitate the key, since JSON escapes its quotes.
absl::StatusOr<size_t> PlaceOfChecksum(const std::string& header) {
  const std::string key = absl::StrCat("\"", kChecksumKey, "\":\"");
  const size_t found = header.find(key);
  if (found != std::string::npos && header.size() - found > key.size() + Sha256::kDigits) {
    return found + key.size();
  }
  return absl::DataLossError("it has no checksum");
}

absl::Status ForEachChunk(int64_t bytes, ChunkMover move) {
  std::string chunk;
  for (int64_t done = 0; done < bytes; done += kChunkBytes) {
    chunk.resize(std::min(kChunkBytes, bytes - done));
    TD_RETURN_IF_ERROR(move(done, chunk));
  }
  return absl::OkStatus();
}

template <typename T>
absl::StatusOr<T> DamagedIfInvalid(absl::StatusOr<T> result) {
  if (!absl::IsInvalidArgument(result.status())) return result;
  return absl::DataLossError(result.status().message());
}

}  // namespace

absl::Status WriteStateFile(const std::string& path, const StateHeader& header, ChunkMover source) {
  Safetensors::Metadata metadata = {{kVersionKey, kStateVersion},
                                    {kNameKey, header.name},
                                    {kTensorVersionKey, absl::StrCat(header.tensor_version)},
                                    {kChecksumKey, std::string(Sha256::kDigits, '0')}};
  if (header.expiry != absl::InfiniteFuture()) {
    metadata[kExpiryKey] = absl::StrCat(absl::ToUnixMillis(header.expiry));
  }
  std::string start = SafetensorsHeader({{{"tensor", header.spec}}}, metadata);
  const FileDescriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0640));
  if (file.get() < 0) return absl::ErrnoToStatus(errno, "creating its file");

  Sha256 checksum;
  checksum.Add(start);
  TD_RETURN_IF_ERROR(ForEachChunk(header.spec.bytes(), [&](int64_t offset, std::span<char> chunk) {
    TD_RETURN_IF_ERROR(source(offset, chunk));
    const std::string_view bytes(chunk.data(), chunk.size());
    checksum.Add(bytes);
    return InContext("writing its file", file.WriteAt(std::ssize(start) + offset, bytes));
  }));
  start.replace(*PlaceOfChecksum(start), Sha256::kDigits, checksum.Finish());
  TD_RETURN_IF_ERROR(InContext("writing its file", file.WriteAt(0, start)));
  return InContext("writing its file", file.Sync());
}

absl::StatusOr<StateHeader> ReadStateFile(const std::string& path,
                                          absl::FunctionRef<absl::Status(const TensorSpec&)> start,
                                          ChunkMover sink) {
  TD_ASSIGN_OR_RETURN(const auto file, DamagedIfInvalid(Safetensors::Open(path)));
  if (file->names().size() != 1) {
    return absl::DataLossError(absl::StrCat("expected one tensor, got ", file->names().size()));
  }
  StateHeader header;
  TD_ASSIGN_OR_RETURN(header.spec, DamagedIfInvalid(file->SpecOf(0)));
  TD_ASSIGN_OR_RETURN(const size_t place, PlaceOfChecksum(file->header()));

  Sha256 checksum;
  checksum.Add(std::string(file->header()).replace(place, Sha256::kDigits, Sha256::kDigits, '0'));
  TD_RETURN_IF_ERROR(start(header.spec));
  TD_RETURN_IF_ERROR(ForEachChunk(header.spec.bytes(), [&](int64_t offset, std::span<char> chunk) {
    TD_RETURN_IF_ERROR(file->ReadData(offset, chunk));
    checksum.Add({chunk.data(), chunk.size()});
    return sink(offset, chunk);
  }));
  if (checksum.Finish() != file->header().substr(place, Sha256::kDigits)) {
    return absl::DataLossError("its checksum does not match");
  }

  Safetensors::Metadata metadata = file->metadata();
  if (metadata[kVersionKey] != kStateVersion) {
    return absl::FailedPreconditionError(absl::StrCat("expected format version ", kStateVersion,
                                                      ", got ", Quoted(metadata[kVersionKey]),
                                                      "; use the release that wrote it"));
  }
  header.name = metadata[kNameKey];
  if (int64_t expiry = 0; absl::SimpleAtoi(metadata[kExpiryKey], &expiry)) {
    header.expiry = absl::FromUnixMillis(expiry);
  }
  if (int64_t version = 0; absl::SimpleAtoi(metadata[kTensorVersionKey], &version)) {
    header.tensor_version = version;
  }
  return header;
}

}  // namespace tensord::formats
