// Programs as the protocol has them: sent with a request, or registered under a name.
#pragma once

#include <list>

#include "tensord/server/device/device.h"
#include "tensord/server/runtime/program.h"
#include "tensord/v1/service.pb.h"

namespace tensord::server {

// What the executor needs of a request. It points into that request.
struct Call {
  std::vector<Step> steps;
  Scope scope;
  std::list<v1::Tensor> listed_constants;
  std::shared_ptr<const void> registered;  // Keeps the program, should it be replaced meanwhile.
};

// Thread-safe. It must not outlive the device that holds the constants.
class Registry {
 public:
  static constexpr size_t kMaxPrograms = 1024;
  static constexpr size_t kMaxProgramBytes = 1 << 20;  // Without its constants' data.

  // The programs' host memory is counted in `budget`.
  explicit Registry(Device& device, HostBudget* budget = nullptr)
      : device_(device), budget_(budget) {}

  // Shapes are checked only when the program runs, since they depend on its inputs.
  absl::Status Register(const std::string& name, const v1::Program& program,
                        const Interrupt& interrupt = {}, ConnectionId connection = nullptr);
  absl::Status Unregister(const std::string& name);
  std::vector<std::shared_ptr<const v1::ProgramInfo>> List() const;
  bool Has(const std::string& name) const;

  absl::StatusOr<Call> Prepare(const v1::RunRequest& request, const Origin& origin = {}) const;

 private:
  struct Entry {
    v1::Program program;  // Without the constants.
    Scope constants;
    v1::ProgramInfo info;
    Charge charge;
  };

  absl::StatusOr<std::shared_ptr<const Entry>> Find(const std::string& name) const;

  Device& device_;
  HostBudget* const budget_;
  mutable std::shared_mutex mutex_;
  std::map<std::string, std::shared_ptr<const Entry>> programs_;
};

}  // namespace tensord::server
