// Programs as the protocol has them: sent with a request, or registered under a name.
#pragma once

#include "tensord/core/mutex.h"
#include "tensord/engine/device/device.h"
#include "tensord/engine/exec/external_memory.h"
#include "tensord/engine/exec/invocation.h"
#include "tensord/v1/service.pb.h"

namespace tensord::server {

// Thread-safe. It must not outlive the device that holds the constants.
class Registry {
 public:
  static constexpr size_t kMaxPrograms = 1024;
  static constexpr size_t kMaxProgramBytes = 1 << 20;  // Without its constants' data.

  // The programs' host memory is counted in `budget`.
  explicit Registry(engine::Device& device, engine::HostBudget* budget = nullptr)
      : device_(device), budget_(budget) {}

  // Shapes are checked only when the program runs, since they depend on its inputs.
  absl::Status Register(const std::string& name, const v1::Program& program,
                        const engine::Interrupt& interrupt = {},
                        engine::ConnectionId connection = nullptr);
  absl::Status Unregister(const std::string& name);
  std::vector<std::shared_ptr<const v1::ProgramInfo>> List() const;
  bool Has(const std::string& name) const;
  // Whether `name` is one of that program's options, and not one of its inputs.
  bool NamesOption(const std::string& program, const std::string& name) const;

  absl::StatusOr<engine::Invocation> Prepare(const v1::RunRequest& request,
                                             const engine::Origin& origin = {},
                                             const engine::ExternalRef& message = nullptr) const;

 private:
  struct Entry {
    v1::Program program;  // Without the constants.
    engine::Scope constants;
    v1::ProgramInfo info;
    engine::Charge charge;
  };

  absl::StatusOr<std::shared_ptr<const Entry>> Find(const std::string& name) const;

  engine::Device& device_;
  engine::HostBudget* const budget_;
  mutable SharedMutex mutex_;
  std::map<std::string, std::shared_ptr<const Entry>> programs_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::server
