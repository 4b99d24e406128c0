#pragma once

#include "tensord/client/client.h"

namespace tensord {

// Jobs on one long-lived call, as for the frames of a video. The server runs and answers them in
// order. One thread may send while another receives. Sending far ahead of receiving blocks.
class Stream {
 public:
  // The timeout is for the whole stream; a request has its own. Destroying it cancels what is left.
  explicit Stream(const Client& client, const CallOptions& options = {});
  ~Stream();
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;

  // ABORTED if the stream has ended; Receive() then tells why.
  absl::Status Send(v1::StreamRequest request);
  // The same without taking the request, which must not change while others refer to it.
  absl::Status Send(std::shared_ptr<const v1::StreamRequest> request);
  // Says that no more will be sent.
  void Close();

  // A job's own failure is in the response: see StatusOf(). An error here ends the stream, and is
  // OUT_OF_RANGE after the last response of one that was closed.
  absl::StatusOr<v1::StreamResponse> Receive();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensord
