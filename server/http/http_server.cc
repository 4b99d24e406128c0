#include "tensord/server/http/http_server.h"

#include <gnutls/gnutls.h>
#include <gnutls/x509.h>
#include <microhttpd.h>
#include <netdb.h>
#include <poll.h>

#include <cstring>
#include <latch>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/time/clock.h>

#include "tensord/core/host.h"
#include "tensord/formats/file.h"
#include "tensord/server/api/limits.h"
#include "tensord/server/http/connections.h"
#include "tensord/server/http/exchange.h"
#include "tensord/server/http/workers.h"
#include "tensord/server/net/listener.h"

namespace tensord::server {
namespace {

using Clock = HttpConnections::Clock;
using Connection = HttpConnections::Connection;

constexpr unsigned kMostConnections = 16384;
constexpr size_t kConnectionBytes = 64 << 10;  // For the headers, and for reading the body.

Connection& ConnectionOf(MHD_Connection* handle) {
  return *static_cast<Connection*>(
      MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context);
}

TextPairs ValuesOf(MHD_Connection* handle, MHD_ValueKind kind) {
  TextPairs values;
  const auto add = [](void* list, MHD_ValueKind /*kind*/, const char* key, size_t key_bytes,
                      const char* value, size_t value_bytes) {
    static_cast<TextPairs*>(list)->emplace_back(
        std::string(key, key_bytes), std::string(value != nullptr ? value : "", value_bytes));
    return MHD_YES;
  };
  MHD_get_connection_values_n(handle, kind, add, &values);
  return values;
}

std::string PeerOf(int socket) {
  sockaddr_storage address = {};
  socklen_t length = sizeof(address);
  std::array<char, NI_MAXHOST> host = {};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (getpeername(socket, generic, &length) == 0) {
    getnameinfo(generic, length, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  }
  return absl::StrCat("http:", host.data());
}

// libmicrohttpd asks a client for its certificate, but does not verify it.
bool HasTrustedCertificate(MHD_Connection* handle) {
  auto* session = static_cast<gnutls_session_t>(
      MHD_get_connection_info(handle, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session);
  std::string purpose = GNUTLS_KP_TLS_WWW_CLIENT;
  gnutls_typed_vdata_st wanted = {GNUTLS_DT_KEY_PURPOSE_OID,
                                  reinterpret_cast<unsigned char*>(purpose.data()), 0};
  unsigned faults = 0;
  return gnutls_certificate_verify_peers(session, &wanted, 1, &faults) == 0 && faults == 0;
}

// A path is passed on as a C string, which a decoded %00 would cut short.
size_t UnescapeUnlessNul(void* /*server*/, MHD_Connection* /*handle*/, char* text) {
  return std::strstr(text, "%00") != nullptr ? std::strlen(text) : MHD_http_unescape(text);
}

class MicroHttpServer final : public HttpServer {
 public:
  MicroHttpServer(std::span<const std::unique_ptr<Service>> services, Admission& admission,
                  engine::HostBudget& request_memory, const Options& options)
      : options_(options),
        handlers_(services),
        site_(MakeRoutes(handlers_, options.deepstack_model), admission, request_memory),
        connections_(options.stall_timeout,
                     std::min<size_t>(kMostConnections, DescriptorLimit()) / 2),
        workers_(options.max_threads) {
    site_.is_encrypted = !options.tls.certificate.empty();
    site_.needs_loopback_host = options.needs_loopback_host;
  }

  ~MicroHttpServer() override {
    cancelled_ = true;
    workers_.Close();  // libmicrohttpd can stop only when no connection is suspended.
    if (daemon_ != nullptr) MHD_stop_daemon(daemon_);
  }

  absl::Status Open() {
    const auto number = [](auto* function) { return reinterpret_cast<intptr_t>(function); };
    std::vector<MHD_OptionItem> items = {
        {MHD_OPTION_CONNECTION_LIMIT, kMostConnections},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, kConnectionBytes},
        {MHD_OPTION_NOTIFY_CONNECTION, number(OnConnection), this},
        {MHD_OPTION_NOTIFY_COMPLETED, number(OnCompleted), this},
        {MHD_OPTION_UNESCAPE_CALLBACK, number(UnescapeUnlessNul), this}};
    if (const int threads = std::min(HostCores() / 2, 8); threads > 1)
      items.push_back({MHD_OPTION_THREAD_POOL_SIZE, threads});
    for (const auto& [option, path] :
         {std::pair{MHD_OPTION_HTTPS_MEM_CERT, options_.tls.certificate},
          {MHD_OPTION_HTTPS_MEM_KEY, options_.tls.key},
          {MHD_OPTION_HTTPS_MEM_TRUST, options_.tls.client_ca}}) {
      if (path.empty()) continue;
      TD_ASSIGN_OR_RETURN(tls_texts_.emplace_back(), formats::ReadFile(path));
      items.push_back({option, 0, tls_texts_.back().data()});
    }
    if (site_.is_encrypted) {
      items.push_back({MHD_OPTION_HTTPS_PRIORITIES, 0,
                       tls_texts_.emplace_back("NORMAL:-VERS-TLS1.0:-VERS-TLS1.1").data()});
    }
    items.push_back({MHD_OPTION_END});
    const unsigned flags = MHD_USE_EPOLL_INTERNAL_THREAD | MHD_USE_NO_LISTEN_SOCKET |
                           MHD_ALLOW_SUSPEND_RESUME |
                           (site_.is_encrypted ? MHD_USE_TLS : MHD_NO_FLAG);
    daemon_ = MHD_start_daemon(flags, 0, nullptr, nullptr, OnRequest, this, MHD_OPTION_ARRAY,
                               items.data(), MHD_OPTION_END);
    return daemon_ != nullptr
               ? absl::OkStatus()
               : absl::UnavailableError(
                     "libmicrohttpd did not start; check the TLS files and the limit on threads");
  }

  void Adopt(int socket) override {
    sockaddr_storage address = {};
    socklen_t length = sizeof(address);
    getpeername(socket, reinterpret_cast<sockaddr*>(&address), &length);
    MHD_add_connection(daemon_, socket, reinterpret_cast<sockaddr*>(&address), length);
  }

  void BeginDrain() override { draining_ = true; }

  void AwaitRequests(absl::Time deadline) override {
    while (open_requests_ > 0 && absl::Now() < deadline) absl::SleepFor(absl::Milliseconds(1));
  }

  int64_t turns() const override { return turns_; }

 private:
  // What the library keeps for us during a request.
  struct Pending {
    std::optional<Exchange> exchange;
    std::optional<HttpResponse> response;
    std::atomic<Clock::time_point> next_look = Clock::now() + kBetweenLooks;
    std::atomic<bool> client_gone = false;
    int64_t progress = 0;  // Body bytes received since the deadline was last extended.
  };

  static constexpr std::chrono::milliseconds kBetweenLooks{20};

  static void OnConnection(void* server, MHD_Connection* handle, void** context,
                           MHD_ConnectionNotificationCode event) {
    HttpConnections& connections = static_cast<MicroHttpServer*>(server)->connections_;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
      *context = &connections.Add(
          MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
    } else if (*context != nullptr) {
      connections.Remove(*static_cast<Connection*>(*context));
    }
  }

  static void OnCompleted(void* server, MHD_Connection* handle, void** context,
                          MHD_RequestTerminationCode /*why*/) {
    if (*context == nullptr) return;
    auto& self = *static_cast<MicroHttpServer*>(server);
    delete static_cast<Pending*>(std::exchange(*context, nullptr));
    self.connections_.AwaitRequest(ConnectionOf(handle));
    --self.open_requests_;
  }

  // The library calls it for the headers, for each part of the body, at the body's end, and once
  // more when a worker has the response.
  static MHD_Result OnRequest(void* server, MHD_Connection* handle, const char* path,
                              const char* verb, const char* /*version*/, const char* part,
                              size_t* part_bytes, void** context) {
    auto& self = *static_cast<MicroHttpServer*>(server);
    try {
      if (*context == nullptr) {
        auto* pending = new Pending;
        *context = pending;
        ++self.open_requests_;
        return self.Begin(handle, {verb, path, ValuesOf(handle, MHD_GET_ARGUMENT_KIND)}, *pending);
      }
      Pending& pending = *static_cast<Pending*>(*context);
      if (*part_bytes > 0)
        return self.Receive(handle, {part, std::exchange(*part_bytes, 0)}, pending);
      return pending.response ? self.Send(handle, pending) : self.Handle(handle, pending);
    } catch (const std::bad_alloc&) {
      return MHD_NO;
    }
  }

  MHD_Result Begin(MHD_Connection* handle, HttpRequest request, Pending& pending) {
    Connection& connection = ConnectionOf(handle);
    connection.idle = false;
    connection.overdue = Clock::now() + options_.stall_timeout;
    for (auto& [name, value] : ValuesOf(handle, MHD_HEADER_KIND))
      request.headers.emplace(absl::AsciiStrToLower(name), std::move(value));
    int64_t length = 0;
    if (!absl::SimpleAtoi(request.Header("content-length").value_or("0"), &length))
      length = INT64_MAX;
    const bool has_body = length != 0 || request.Header("transfer-encoding");
    const auto interrupt = [this, &pending, socket = connection.socket] {
      return CheckInterrupt(socket, pending);
    };
    pending.exchange.emplace(site_, std::move(request),
                             Caller{.interrupt = interrupt, .origin = {.connection = &connection}});
    if (!options_.tls.client_ca.empty() && !connection.certificate_checked &&
        !HasTrustedCertificate(handle)) {
      pending.response = HttpResponse::OfError(absl::UnauthenticatedError(
          "expected a client certificate from one of this server's authorities"));
    } else {
      connection.certificate_checked = true;
      pending.response = pending.exchange->Admit(length);
    }
    if (!pending.response) return MHD_YES;
    connection.has_unread_body = has_body;
    return Send(handle, pending);
  }

  // The library cannot answer in the middle of a body, so the rest of one that is refused is thrown
  // away, for as long as the stall timeout allows.
  MHD_Result Receive(MHD_Connection* handle, std::string_view part, Pending& pending) const {
    if (pending.response) return MHD_YES;
    pending.response = pending.exchange->AddToBody(part);
    if ((pending.progress += std::ssize(part)) >= kLeastProgress) {
      pending.progress = 0;
      ConnectionOf(handle).overdue = Clock::now() + options_.stall_timeout;
    }
    return MHD_YES;
  }

  MHD_Result Handle(MHD_Connection* handle, Pending& pending) {
    if (pending.exchange->is_quick()) {
      pending.response = pending.exchange->Answer();
      return Send(handle, pending);
    }
    ++turns_;
    ConnectionOf(handle).overdue = Clock::time_point::max();
    // The worker waits for this latch, so that it cannot resume the connection before it is
    // suspended.
    const auto suspended = std::make_shared<std::latch>(1);
    const absl::Status started = workers_.Start([handle, &pending, suspended] {
      HttpResponse response = pending.exchange->Answer();
      suspended->wait();
      pending.response = std::move(response);
      MHD_resume_connection(handle);
    });
    if (!started.ok()) {
      pending.response = HttpResponse::OfError(started);
      return Send(handle, pending);
    }
    MHD_suspend_connection(handle);
    suspended->count_down();
    return MHD_YES;
  }

  MHD_Result Send(MHD_Connection* handle, Pending& pending) const {
    Connection& connection = ConnectionOf(handle);
    HttpResponse& response = *pending.response;
    pending.exchange->Record(response, [&] { return PeerOf(connection.socket); });
    connection.overdue =
        Clock::now() + options_.stall_timeout + std::ssize(response.body) * kTimePerByte;
    response.headers.insert(response.headers.end(), {{"Content-Type", response.content_type},
                                                     {"X-Content-Type-Options", "nosniff"},
                                                     {"Cache-Control", "no-store"}});
    if (draining_) response.headers.emplace_back("Connection", "close");
    const std::unique_ptr<MHD_Response, void (*)(MHD_Response*)> sent(
        MHD_create_response_from_buffer(response.body.size(), response.body.data(),
                                        MHD_RESPMEM_PERSISTENT),
        MHD_destroy_response);
    if (sent == nullptr) return MHD_NO;
    for (const auto& [name, value] : response.headers)
      MHD_add_response_header(sent.get(), name.c_str(), value.c_str());
    return MHD_queue_response(handle, response.code, sent.get());
  }

  absl::Status CheckInterrupt(int socket, Pending& pending) const {
    if (cancelled_) return absl::UnavailableError("the server is stopping");
    if (const Clock::time_point now = Clock::now(); now >= pending.next_look.load()) {
      pending.next_look = now + kBetweenLooks;
      if (pollfd closed = {socket, POLLRDHUP}; poll(&closed, 1, 0) > 0) pending.client_gone = true;
    }
    return pending.client_gone ? absl::CancelledError("the client closed its connection")
                               : absl::OkStatus();
  }

  const Options options_;
  const Handlers handlers_;
  HttpSite site_;
  HttpConnections connections_;
  Workers workers_;
  std::list<std::string> tls_texts_;
  MHD_Daemon* daemon_ = nullptr;
  std::atomic<int> open_requests_ = 0;
  std::atomic<int64_t> turns_ = 0;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(
    std::span<const std::unique_ptr<Service>> services, Admission& admission,
    engine::HostBudget& request_memory, const Options& options) {
  auto server = std::make_unique<MicroHttpServer>(services, admission, request_memory, options);
  TD_RETURN_IF_ERROR(server->Open());
  return server;
}

}  // namespace tensord::server
