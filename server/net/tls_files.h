#pragma once

#include <string>

namespace tensord::server {

// Paths of PEM files. With `client_ca`, clients need a certificate that it signed.
struct TlsFiles {
  std::string certificate;
  std::string key;
  std::string client_ca;
};

}  // namespace tensord::server
