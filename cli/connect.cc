#include "tensord/cli/connect.h"

#include "tensord/formats/token_file.h"

namespace tensord::cli {

ConnectionFlags::ConnectionFlags(CLI::App& app) {
  app.add_option("--server", address_, "HOST:PORT, unix:PATH, or replicas:HOST:PORT")
      ->envname("TENSORD_ADDRESS")
      ->capture_default_str();
  app.add_option("--timeout", timeout_, "The deadline of each call, such as 500ms. Default: none");
  app.add_option("--spin", spin_, "Poll this long for an answer before sleeping. Default: none");
  app.add_option("--token-file", token_file_, "The server's token. Or else set TENSORD_TOKEN")
      ->envname("TENSORD_TOKEN_FILE");
  app.add_flag("--tls", use_tls_, "Use TLS. Each of the next four implies it")
      ->envname("TENSORD_TLS");
  app.add_option("--ca-file", tls_.ca_file, "Authorities to trust. Default: the system's")
      ->envname("TENSORD_CA_FILE");
  app.add_option("--client-cert", tls_.certificate_file, "For mutual TLS")
      ->envname("TENSORD_CLIENT_CERT");
  app.add_option("--client-key", tls_.key_file, "Its private key")->envname("TENSORD_CLIENT_KEY");
  app.add_option("--server-name", tls_.server_name,
                 "In the server's certificate. Default: its host")
      ->envname("TENSORD_SERVER_NAME");
}

absl::StatusOr<Remote> ConnectionFlags::Connect() const {
  if (address_.empty()) return Invalid("--server: expected HOST:PORT or unix:PATH, got nothing");
  ClientOptions settings;
  if (!token_file_.empty()) {
    TD_ASSIGN_OR_RETURN(settings.token, formats::ReadTokenFile(token_file_));
  } else if (const char* token = std::getenv("TENSORD_TOKEN")) {
    settings.token = token;
  }
  if (use_tls_ ||
      !(tls_.ca_file + tls_.certificate_file + tls_.key_file + tls_.server_name).empty()) {
    settings.tls = tls_;
  }
  if (!spin_.empty()) {
    TD_ASSIGN_OR_RETURN(settings.spin, ParseDuration("--spin", spin_));
  }
  TD_ASSIGN_OR_RETURN(Client client, Client::Create(address_, settings));
  Remote remote = {address_, settings, std::move(client)};
  if (!timeout_.empty()) {
    TD_ASSIGN_OR_RETURN(remote.options.timeout, ParseDuration("--timeout", timeout_));
  }
  return remote;
}

}  // namespace tensord::cli
