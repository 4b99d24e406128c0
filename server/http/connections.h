#pragma once

#include <list>
#include <thread>

#include "tensord/core/descriptor.h"
#include "tensord/core/mutex.h"

namespace tensord::server {

// Ends the HTTP connections whose clients keep the server waiting. Thread-safe.
class HttpConnections {
 public:
  using Clock = std::chrono::steady_clock;

  struct Connection {
    explicit Connection(int descriptor) : socket(descriptor) {}

    const int socket;
    std::atomic<Clock::time_point> overdue;
    std::atomic<bool> idle = true;  // It has no request whose headers are complete.
    bool has_unread_body = false;
    bool certificate_checked = false;
    std::list<Connection>::iterator place;
  };

  // With more than `crowd` connections open, idle ones are closed after only a second.
  HttpConnections(Clock::duration patience, size_t crowd);

  Connection& Add(int socket);
  void AwaitRequest(Connection& connection) const;
  // Call this before the connection's socket is closed.
  void Remove(Connection& connection);

 private:
  // Closing a socket with unread data resets it, and the client would lose the answer that says why
  // its request was refused. So a duplicate of the descriptor stays open for a while, and further
  // input is discarded.
  struct Lingering {
    FileDescriptor socket;
    Clock::time_point until;
  };

  void Sweep();

  const Clock::duration patience_;
  const size_t crowd_;
  Mutex mutex_;
  std::list<Connection> open_ ABSL_GUARDED_BY(mutex_);
  std::list<Lingering> lingering_ ABSL_GUARDED_BY(mutex_);
  std::jthread sweeper_;
};

}  // namespace tensord::server
