#include "tensord/server/state/state_dir.h"

#include <fcntl.h>
#include <sys/file.h>

#include <absl/cleanup/cleanup.h>

#include "tensord/formats/sha256.h"
#include "tensord/formats/state_file.h"
#include "tensord/server/state/transfer.h"

namespace tensord::server {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWhole = ".safetensors";
constexpr const char* kPartial = ".partial";

FileDescriptor OpenFolder(const fs::path& path) {
  return FileDescriptor(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

// Whether the server created this file. The server leaves other files alone.
bool IsOurs(const fs::path& path, const std::string& ending) {
  const std::string name = path.filename();
  return name.find_first_not_of("0123456789abcdef") == formats::Sha256::kDigits &&
         name.substr(formats::Sha256::kDigits) == ending;
}

absl::Status Rename(const std::string& from, const std::string& to) {
  if (std::rename(from.c_str(), to.c_str()) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "renaming its file");
}

}  // namespace

absl::StatusOr<std::unique_ptr<StateDir>> StateDir::Open(engine::Device& device,
                                                         const std::string& path) {
  std::error_code error;
  const bool created = fs::create_directories(path, error);
  if (error) return absl::ErrnoToStatus(error.value(), Quoted(path));
  FileDescriptor opened = OpenFolder(path);
  if (opened.get() < 0 || access(path.c_str(), W_OK) != 0) {
    return absl::ErrnoToStatus(errno, Quoted(path));
  }
  if (flock(opened.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return absl::ErrnoToStatus(errno, "locking " + Quoted(path));
    return absl::FailedPreconditionError(absl::StrCat("another server is using ", Quoted(path)));
  }
  // The new folders' own entries must last too.
  if (created && syncfs(opened.get()) != 0) return absl::ErrnoToStatus(errno, Quoted(path));
  return std::unique_ptr<StateDir>(new StateDir(device, path, std::move(opened)));
}

absl::StatusOr<StateDir::Loaded> StateDir::Load() {
  std::error_code error;
  const std::vector<fs::path> paths(fs::directory_iterator(folder_, error), {});
  if (error) return absl::ErrnoToStatus(error.value(), Quoted(folder_.native()));
  Loaded loaded;
  for (const fs::path& path : paths) {
    if (IsOurs(path, absl::StrCat(kWhole, kPartial))) unlink(path.c_str());
    if (!IsOurs(path, kWhole)) continue;
    absl::Status status = InContext(Quoted(path.native()), LoadFile(path, loaded.bindings));
    if (absl::IsDataLoss(status)) {
      loaded.damage.push_back(status);
      status = InContext(Quoted(path.native()), Rename(path, path.native() + ".damaged"));
    }
    TD_RETURN_IF_ERROR(status);
  }
  return loaded;
}

absl::Status StateDir::LoadFile(const std::string& path, Bindings& bindings) {
  std::optional<Upload> upload;
  const auto start = [&](const TensorSpec& spec) -> absl::Status {
    TD_ASSIGN_OR_RETURN(upload, Upload::Start(device_, spec, {}));
    return absl::OkStatus();
  };
  const auto append = [&](int64_t /*offset*/, std::span<char> chunk) {
    return upload->Append({chunk.data(), chunk.size()});
  };
  TD_ASSIGN_OR_RETURN(const auto header, formats::ReadStateFile(path, start, append));
  if (PathFor(header.name) != path) {
    return absl::DataLossError(absl::StrCat("it holds another name, ", Quoted(header.name)));
  }
  if (header.expiry <= absl::Now()) return Erase(header.name);
  TD_ASSIGN_OR_RETURN(const engine::TensorRef tensor, std::move(*upload).Finish());
  bindings[header.name] = {tensor, header.expiry, true, header.tensor_version};
  return absl::OkStatus();
}

// Writes all the files before it renames any, so that a full disk or an interrupt changes nothing.
absl::Status StateDir::Save(const Bindings& bindings, const engine::Interrupt& interrupt) {
  const absl::Cleanup remove_partial = [&] {
    for (const auto& [name, binding] : bindings) unlink((PathFor(name) + kPartial).c_str());
  };
  for (const auto& [name, binding] : bindings) {
    const engine::DeviceTensor& tensor = *binding.tensor;
    const auto read = [&](int64_t offset, std::span<char> chunk) {
      return ReadStored(device_, tensor, offset, chunk, interrupt, {.admitted = true});
    };
    TD_RETURN_IF_ERROR(InContext(
        absl::StrCat("persisting ", Quoted(name)),
        formats::WriteStateFile(PathFor(name) + kPartial,
                                {name, tensor.spec, binding.expiry, binding.version}, read)));
  }
  TD_RETURN_IF_ERROR(engine::Check(interrupt));
  for (const auto& [name, binding] : bindings) {
    TD_RETURN_IF_ERROR(InContext(absl::StrCat("persisting ", Quoted(name)),
                                 Rename(PathFor(name) + kPartial, PathFor(name))));
  }
  return opened_.Sync();
}

absl::Status StateDir::Erase(const std::string& name) {
  if (unlink(PathFor(name).c_str()) != 0 && errno != ENOENT) {
    return absl::ErrnoToStatus(errno, absl::StrCat("deleting the file of ", Quoted(name)));
  }
  return opened_.Sync();
}

std::string StateDir::PathFor(const std::string& name) const {
  return folder_ / (formats::Sha256().Add(name).Finish() + kWhole);
}

}  // namespace tensord::server
