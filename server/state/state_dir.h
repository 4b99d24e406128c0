#pragma once

#include <filesystem>

#include "tensord/core/descriptor.h"
#include "tensord/engine/device/device.h"
#include "tensord/server/state/store.h"

namespace tensord::server {

// A folder with a file for each persistent tensor. A file is named by the hash of its tensor's
// name, so no name is a path. Each change is on the disk when it returns. One thread at a time.
class StateDir final : public PersistentStorage {
 public:
  struct Loaded {
    Bindings bindings;
    std::vector<absl::Status> damage;  // Of the files that were set aside.
  };

  // Makes the folder, and locks it against other servers.
  static absl::StatusOr<std::unique_ptr<StateDir>> Open(engine::Device& device,
                                                        const std::string& path);

  // Sets damaged files aside. It fails if an undamaged file cannot be loaded.
  absl::StatusOr<Loaded> Load();
  absl::Status Save(const Bindings& bindings, const engine::Interrupt& interrupt) override;
  absl::Status Erase(const std::string& name) override;

 private:
  StateDir(engine::Device& device, std::filesystem::path folder, FileDescriptor opened)
      : device_(device), folder_(std::move(folder)), opened_(std::move(opened)) {}

  std::string PathFor(const std::string& name) const;
  absl::Status LoadFile(const std::string& path, Bindings& bindings);

  engine::Device& device_;
  const std::filesystem::path folder_;
  const FileDescriptor opened_;
};

}  // namespace tensord::server
