#include "tensord/server/grpc/credentials.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "tensord/formats/file.h"

namespace tensord::server {
namespace {

// Says what is wrong with a bad file. gRPC would say only that it cannot listen.
absl::Status CheckPemFiles(const TlsFiles& files) {
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context(SSL_CTX_new(TLS_server_method()),
                                                             SSL_CTX_free);
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return 0; });
  const auto refuse = [](const char* expected, const std::string& path) {
    const char* reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return Invalid("expected ", expected, " in PEM form, got ", Quoted(path), " (",
                   reason != nullptr ? reason : "unreadable", ")");
  };
  if (SSL_CTX_use_certificate_chain_file(context.get(), files.certificate.c_str()) != 1) {
    return refuse("a certificate", files.certificate);
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), files.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    return refuse("that certificate's unencrypted key", files.key);
  }
  if (!files.client_ca.empty() &&
      SSL_CTX_load_verify_file(context.get(), files.client_ca.c_str()) != 1) {
    return refuse("the certificates of authorities", files.client_ca);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> ReadCredentials(const TlsFiles& files) {
  if (files.certificate.empty() && files.key.empty() && files.client_ca.empty()) {
    return grpc::InsecureServerCredentials();
  }
  if (files.certificate.empty() || files.key.empty()) {
    return Invalid("expected both --tls-cert and --tls-key, got no ",
                   files.certificate.empty() ? "--tls-cert" : "--tls-key");
  }
  grpc::SslServerCredentialsOptions options;
  auto& pair = options.pem_key_cert_pairs.emplace_back();
  TD_ASSIGN_OR_RETURN(pair.cert_chain, formats::ReadFile(files.certificate));
  TD_ASSIGN_OR_RETURN(pair.private_key, formats::ReadFile(files.key));
  if (!files.client_ca.empty()) {
    TD_ASSIGN_OR_RETURN(options.pem_root_certs, formats::ReadFile(files.client_ca));
    options.client_certificate_request = GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
  }
  TD_RETURN_IF_ERROR(CheckPemFiles(files));
  return grpc::SslServerCredentials(options);
}

}  // namespace tensord::server
