#pragma once

#include "tensord/client/client.h"

namespace tensord {

// Jobs on one long-lived call, as for the frames of a video. The server runs and answers them in
// order. One thread may send while another receives. Sending far ahead of receiving blocks.
class Stream {
 public:
  // The timeout in `options` is for the whole stream, and each request can have its own. Destroying
  // the stream cancels its unfinished jobs.
  explicit Stream(const Client& client, const CallOptions& options = {});
  ~Stream();
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;

  // ABORTED if the stream has ended; Receive() then tells why.
  absl::Status Send(v1::StreamRequest request);
  // The same, but shares the request instead of taking it. Do not change the request while the
  // stream still holds a reference to it.
  absl::Status Send(std::shared_ptr<const v1::StreamRequest> request);
  // Says that no more will be sent.
  void Close();

  // A job's own failure is in the response: see StatusOf(). An error from this method means that
  // the stream has ended. After Close() and the last response, the error is OUT_OF_RANGE.
  absl::StatusOr<v1::StreamResponse> Receive();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensord
