#include "tensord/server/http/connections.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "tensord/server/state/periodic.h"

namespace tensord::server {
namespace {

constexpr size_t kMostLingering = 16;
constexpr std::chrono::seconds kLingerTime(5);

// Returns false once the client has closed its side.
bool DiscardInput(int socket) {
  constexpr int kMostReads = 512;
  std::array<char, 64 << 10> ignored;
  for (int reads = 0; reads < kMostReads; ++reads) {
    const ssize_t got = recv(socket, ignored.data(), ignored.size(), MSG_DONTWAIT);
    if (got <= 0) return got < 0 && errno == EAGAIN;
  }
  return true;
}

}  // namespace

HttpConnections::HttpConnections(Clock::duration patience, size_t crowd)
    : patience_(patience),
      crowd_(crowd),
      sweeper_(Every(std::chrono::milliseconds(50), [this] { Sweep(); })) {}

HttpConnections::Connection& HttpConnections::Add(int socket) {
  const MutexLock lock(mutex_);
  const auto place = open_.emplace(open_.end(), socket);
  place->place = place;
  AwaitRequest(*place);
  return *place;
}

void HttpConnections::AwaitRequest(Connection& connection) const {
  connection.overdue = Clock::now() + patience_;
  connection.idle = true;
}

void HttpConnections::Remove(Connection& connection) {
  const MutexLock lock(mutex_);
  if (connection.has_unread_body) {
    if (lingering_.size() == kMostLingering) lingering_.pop_front();
    lingering_.push_back(
        {FileDescriptor(fcntl(connection.socket, F_DUPFD_CLOEXEC, 0)), Clock::now() + kLingerTime});
  }
  open_.erase(connection.place);
}

void HttpConnections::Sweep() {
  std::list<Lingering> lingering;
  const Clock::time_point now = Clock::now();
  MutexLock lock(mutex_);
  const Clock::duration cut =
      open_.size() > crowd_ ? std::max<Clock::duration>(patience_ - std::chrono::seconds(1), {})
                            : Clock::duration();
  for (const Connection& connection : open_) {
    // The library then finds the socket ended, and closes it.
    if (now + (connection.idle ? cut : Clock::duration()) >= connection.overdue.load())
      shutdown(connection.socket, SHUT_RDWR);
  }
  lingering.swap(lingering_);
  lock.unlock();
  std::erase_if(lingering, [&](const Lingering& one) {
    return now >= one.until || !DiscardInput(one.socket.get());
  });
  lock.lock();
  lingering_.splice(lingering_.begin(), lingering);
  while (lingering_.size() > kMostLingering) lingering_.pop_front();
}

}  // namespace tensord::server
