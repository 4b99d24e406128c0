#pragma once

#include <chrono>

#include "tensord/engine/exec/external_memory.h"
#include "tensord/engine/exec/origin.h"

namespace tensord::server {

// Where a request came from.
struct Caller {
  engine::Interrupt interrupt;
  engine::Origin origin;
  engine::ExternalRef message;        // The received message, if tensor data is still in it.
  bool ends_stream_on_error = false;  // Triton's clients can ask for that.
  bool reads_raw_rows = false;
};

inline absl::Status RefuseStateless() {
  return absl::FailedPreconditionError(
      "a call to replicas cannot change what one of them holds; use that server's own address");
}

inline absl::Status DeadlinePassed() { return absl::DeadlineExceededError("the deadline passed"); }

// A timeout of 0 is none. `interrupt` must outlive the result.
inline engine::Interrupt WithTimeout(const engine::Interrupt& interrupt,
                                     std::chrono::nanoseconds timeout) {
  if (timeout.count() == 0) return interrupt;
  return [&interrupt, timeout, start = std::chrono::steady_clock::now()] {
    return std::chrono::steady_clock::now() - start >= timeout ? DeadlinePassed() : interrupt();
  };
}

// An error's message, short enough for a header and valid as a string field.
inline std::string MessageOf(const absl::Status& status) {
  // gRPC's default limit on headers is 8 KiB after escaping.
  constexpr size_t kLongest = 2000;
  return std::string(Utf8Prefix({status.message().data(), status.message().size()}, kLongest));
}

// Replaces the contents of a job's or a photo's result with an error.
template <typename Result>
void SetError(const absl::Status& error, Result& result) {
  result.Clear();
  result.set_code(static_cast<int32_t>(error.code()));
  result.set_message(MessageOf(error));
}

}  // namespace tensord::server
