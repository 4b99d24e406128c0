#include "tensord/server/state/shared_regions.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <climits>
#include <system_error>

#include "tensord/engine/device/upload.h"

namespace tensord::server {
namespace {

// For copies smaller than this, CUDA's driver may use the CPU, which must not touch the mapping.
constexpr int64_t kLeastForTheGpuToCopy = 128 << 10;

absl::Status Shrunk() {
  return absl::FailedPreconditionError("the shared memory is shorter than when it was registered");
}

absl::StatusOr<int64_t> SizeOf(const FileDescriptor& file) {
  struct stat facts = {};
  if (fstat(file.get(), &facts) != 0) return absl::ErrnoToStatus(errno, "shared memory");
  if (!S_ISREG(facts.st_mode)) return Invalid("expected shared memory, got another kind of file");
  return facts.st_size;
}

absl::Status ReadAt(const FileDescriptor& file, int64_t offset, std::span<char> part) {
  while (!part.empty()) {
    const ssize_t count = pread(file.get(), part.data(), part.size(), offset);
    if (count == 0) return Shrunk();
    if (count < 0) return absl::ErrnoToStatus(errno, "shared memory");
    part = part.subspan(count);
    offset += count;
  }
  return absl::OkStatus();
}

// Null if that is not possible, as under some sandboxes.
std::shared_ptr<char> MapAndPin(engine::Mapper& mapper, const FileDescriptor& file, int64_t offset,
                                int64_t length) {
  const int64_t lead = offset % sysconf(_SC_PAGESIZE);
  const size_t bytes = lead + length;
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), offset - lead);
  if (pages == MAP_FAILED) return nullptr;
  std::shared_ptr<void> pin = mapper.Pin({static_cast<char*>(pages), bytes}).value_or(nullptr);
  const bool pinned = pin != nullptr;
  const std::shared_ptr<char> mapping(static_cast<char*>(pages) + lead,
                                      [pin = std::move(pin), pages, bytes](char*) mutable {
                                        pin.reset();
                                        munmap(pages, bytes);
                                      });
  return pinned ? mapping : nullptr;
}

// The CPU never touches the mapping, which would raise SIGBUS once the owner shrinks the file.
class SystemRegion final : public Region {
 public:
  SystemRegion(FileDescriptor file, int64_t start, int64_t length, std::shared_ptr<char> pinned)
      : Region(pinned != nullptr ? v1::REGION_KIND_PINNED : v1::REGION_KIND_SYSTEM, length),
        file_(std::move(file)),
        start_(start),
        pinned_(std::move(pinned)) {}

  absl::Status Read(engine::Lane& lane, int64_t offset, int64_t bytes,
                    void* destination) const override {
    if (GpuCopies(bytes)) return lane.Transfer(destination, {pinned_.get() + offset, bytes});
    return UploadFrom(lane, destination, bytes, [&](int64_t done, std::span<char> part) {
      return ReadAt(file_, start_ + offset + done, part);
    });
  }

  absl::Status Write(engine::Lane& lane, const engine::ByteRows& source,
                     int64_t offset) const override {
    const int64_t bytes = source.bytes * source.count;
    TD_RETURN_IF_ERROR(CheckStillHas(offset + bytes));  // Or pwrite would grow the file again.
    if (GpuCopies(bytes)) return lane.Transfer(pinned_.get() + offset, source);
    const auto* data = static_cast<const char*>(source.first);
    std::string packed;
    if (lane.backend() != kernels::Backend::kCpu || source.count > 1) {
      packed.resize(bytes);
      absl::Status status = lane.Transfer(packed.data(), source);
      status.Update(lane.Wait());
      TD_RETURN_IF_ERROR(status);
      data = packed.data();
    }
    return InContext("shared memory", file_.WriteAt(start_ + offset, {data, data + bytes}));
  }

  absl::Status CheckStillHas(int64_t bytes) const override {
    TD_ASSIGN_OR_RETURN(const int64_t size, SizeOf(file_));
    return size >= start_ + bytes ? absl::OkStatus() : Shrunk();
  }

 private:
  bool GpuCopies(int64_t bytes) const {
    return pinned_ != nullptr && bytes >= kLeastForTheGpuToCopy;
  }

  const FileDescriptor file_;
  const int64_t start_;
  const std::shared_ptr<char> pinned_;
};

class CudaRegion final : public Region {
 public:
  CudaRegion(std::shared_ptr<char> data, int64_t length)
      : Region(v1::REGION_KIND_CUDA, length), data_(std::move(data)) {}

  char* device_address() const override { return data_.get(); }
  absl::Status Read(engine::Lane& lane, int64_t offset, int64_t bytes,
                    void* destination) const override {
    return lane.Transfer(destination, {data_.get() + offset, bytes});
  }
  absl::Status Write(engine::Lane& lane, const engine::ByteRows& source,
                     int64_t offset) const override {
    return lane.Transfer(data_.get() + offset, source);
  }

 private:
  const std::shared_ptr<char> data_;
};

}  // namespace

absl::StatusOr<FileDescriptor> OpenSharedObject(const std::string& key) {
  const std::string name = key.substr(key.starts_with('/') ? 1 : 0);
  if (name.empty() || name.size() > NAME_MAX ||
      name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
    return Invalid("expected 1 to ", NAME_MAX, " bytes with no NUL, and no slash but a first, got ",
                   Quoted(key));
  }
  FileDescriptor file(shm_open(("/" + name).c_str(), O_RDWR | O_NONBLOCK, 0));
  if (file.get() < 0) {
    const std::string cause = std::generic_category().message(errno);
    return Invalid("expected shared memory that the server can open, got ", Quoted(key), " (",
                   cause, "); the two must share a host, /dev/shm, and a user or group");
  }
  TD_RETURN_IF_ERROR(SizeOf(file).status());
  return file;
}

absl::StatusOr<RegionRef> OpenSystemRegion(engine::Mapper* mapper, const std::string& key,
                                           int64_t offset, int64_t length) {
  TD_ASSIGN_OR_RETURN(FileDescriptor file, OpenSharedObject(key));
  TD_ASSIGN_OR_RETURN(const int64_t size, SizeOf(file));
  TD_RETURN_IF_ERROR(engine::CheckRange(offset, length, size));
  auto pinned = mapper != nullptr ? MapAndPin(*mapper, file, offset, length) : nullptr;
  return std::make_shared<SystemRegion>(std::move(file), offset, length, std::move(pinned));
}

absl::StatusOr<RegionRef> OpenCudaRegion(engine::Mapper* mapper, const std::string& handle,
                                         int64_t offset, int64_t length) {
  if (handle.size() != engine::Mapper::kHandleBytes) {
    return Invalid("expected ", engine::Mapper::kHandleBytes, " bytes, got ", handle.size());
  }
  if (mapper == nullptr) {
    return absl::FailedPreconditionError("expected a server on a GPU, got one on the CPU");
  }
  TD_ASSIGN_OR_RETURN(const engine::Mapper::Imported memory, mapper->Import(handle));
  TD_RETURN_IF_ERROR(engine::CheckRange(offset, length, memory.bytes));
  return std::make_shared<CudaRegion>(
      std::shared_ptr<char>(memory.data, memory.data.get() + offset), length);
}

}  // namespace tensord::server
