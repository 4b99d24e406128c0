#include "tensord/client/channel.h"

#include <climits>
#include <fstream>
#include <sstream>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>
#include <grpcpp/grpcpp.h>

#include "tensord/proto/metadata.h"
#include "tensord/proto/private_api/grpc_client.h"

namespace tensord::internal {
namespace {

constexpr const char* kReplicasConfig = R"({
  "loadBalancingConfig": [{"round_robin": {}}],
  "methodConfig": [{
    "name": [{"service": "tensord.v1.TensorService"}],
    "retryPolicy": {
      "maxAttempts": 5, "initialBackoff": "0.02s", "maxBackoff": "1s", "backoffMultiplier": 4,
      "retryableStatusCodes": ["UNAVAILABLE"]}}]})";

std::string TargetOfReplicas(const std::string& list) {
  if (list.find(',') == std::string::npos) return "dns:///" + list;
  return (list.starts_with('[') ? "ipv6:" : "ipv4:") + list;
}

// gRPC would send these to the proxy that `https_proxy` names, which can neither reach this host's
// loopback nor take a list of addresses.
bool BypassesProxy(absl::string_view target) {
  if (absl::ConsumePrefix(&target, "ipv4:") || absl::ConsumePrefix(&target, "ipv6:")) {
    if (absl::StrContains(target, ',')) return true;
  }
  if (absl::ConsumePrefix(&target, "dns:")) absl::ConsumePrefix(&target, "///");
  const std::string host = absl::AsciiStrToLower(target.substr(0, target.rfind(':')));
  return host == "localhost" || host == "[::1]" || host == "[::]" || host == "0.0.0.0" ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
}

absl::StatusOr<std::string> ReadPem(const std::string& path) {
  if (path.empty()) return path;
  std::ifstream file(path);
  if (!file) return absl::ErrnoToStatus(errno, Quoted(path));
  std::ostringstream text;
  text << file.rdbuf();
  if (text.view().find("-----BEGIN ") != std::string::npos) return text.str();
  return Invalid("expected a file in PEM form, got ", Quoted(path));
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> CredentialsFor(const TlsOptions& tls) {
  if (tls.certificate_file.empty() != tls.key_file.empty()) {
    return Invalid("expected a client certificate and its key, got only one of them");
  }
  grpc::SslCredentialsOptions pem;
  TD_ASSIGN_OR_RETURN(pem.pem_root_certs, ReadPem(tls.ca_file));
  TD_ASSIGN_OR_RETURN(pem.pem_cert_chain, ReadPem(tls.certificate_file));
  TD_ASSIGN_OR_RETURN(pem.pem_private_key, ReadPem(tls.key_file));
  return grpc::SslCredentials(pem);
}

}  // namespace

absl::Status CheckAddress(const std::string& address) {
  if (!address.starts_with(kReplicasScheme)) return absl::OkStatus();
  const std::string list = address.substr(kReplicasScheme.size());
  if (!TargetOfReplicas(list).starts_with("ipv4:") ||
      list.find_first_not_of("0123456789.:,") == std::string::npos) {
    return absl::OkStatus();
  }
  return Invalid("replicas: expected one HOST:PORT, or a list of IP:PORT, got ", Quoted(list));
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const std::string& address,
                                                           const std::optional<TlsOptions>& tls) {
  private_api::PrepareMutexes();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetUserAgentPrefix(kRawRowsAgent);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // By default a name is looked up at most every 30 s, and a restart can move every server sooner.
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 250);
  // gRPC ends no call, even at its deadline, while a write to the socket is stuck. These two set
  // TCP_USER_TIMEOUT, which closes such a socket. Servers refuse pings under 5 minutes apart.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 600'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 10'000);

  std::string target = address;
  if (address.starts_with(kReplicasScheme)) {
    target = TargetOfReplicas(address.substr(kReplicasScheme.size()));
    arguments.SetServiceConfigJSON(kReplicasConfig);
    arguments.SetInt(GRPC_ARG_PER_RPC_RETRY_BUFFER_SIZE, INT_MAX);
  }
  if (BypassesProxy(target)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (!tls) return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
  if (!tls->server_name.empty()) arguments.SetSslTargetNameOverride(tls->server_name);
  TD_ASSIGN_OR_RETURN(const auto credentials, InContext("TLS", CredentialsFor(*tls)));
  return grpc::CreateCustomChannel(target, credentials, arguments);
}

}  // namespace tensord::internal
