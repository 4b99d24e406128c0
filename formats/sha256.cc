#include "tensord/formats/sha256.h"

#include <openssl/evp.h>

#include <absl/strings/escaping.h>

namespace tensord::formats {

Sha256::Sha256() : state_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  EVP_DigestInit(state_.get(), EVP_sha256());
}

Sha256& Sha256::Add(std::string_view bytes) {
  EVP_DigestUpdate(state_.get(), bytes.data(), bytes.size());
  return *this;
}

std::string Sha256::Finish() {
  std::string digest(kDigits / 2, '\0');
  EVP_DigestFinal(state_.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return absl::BytesToHexString(digest);
}

}  // namespace tensord::formats
