#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "tensord/core/status.h"

namespace tensord::engine {

// Lets a GPU reach memory that other processes own. Thread-safe. Each result undoes its mapping
// when its last reference goes.
class Mapper {
 public:
  static constexpr size_t kHandleBytes = 64;

  struct Imported {
    std::shared_ptr<char> data;
    int64_t bytes = 0;
  };

  virtual ~Mapper() = default;

  // Pins host memory, so that lanes can copy it without the CPU. The pages stay valid even if the
  // file behind them is truncated.
  virtual absl::StatusOr<std::shared_ptr<void>> Pin(std::span<char> memory) = 0;
  // Opens a CUDA IPC handle of kHandleBytes.
  virtual absl::StatusOr<Imported> Import(std::string_view handle) = 0;
};

std::unique_ptr<Mapper> MakeCudaMapper(int ordinal);

}  // namespace tensord::engine
