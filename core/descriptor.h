#pragma once

#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <utility>

#include <absl/status/status.h>

namespace tensord {

// Owns a file descriptor. A negative number means that it owns none.
class FileDescriptor {
 public:
  explicit FileDescriptor(int number = -1) : number_(number) {}
  FileDescriptor(FileDescriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~FileDescriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }

  absl::Status WriteAt(int64_t offset, std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = pwrite(number_, bytes.data(), bytes.size(), offset);
      if (written < 0) return absl::ErrnoToStatus(errno, "write");
      bytes.remove_prefix(written);
      offset += written;
    }
    return absl::OkStatus();
  }

  absl::Status Sync() const {
    return fsync(number_) == 0 ? absl::OkStatus() : absl::ErrnoToStatus(errno, "fsync");
  }

 private:
  int number_;
};

}  // namespace tensord
