#include "tensord/server/api/token.h"

#include <openssl/crypto.h>

#include <absl/strings/match.h>

#include "tensord/formats/sha256.h"
#include "tensord/formats/token_file.h"

namespace tensord::server {

absl::StatusOr<Token> Token::Read(const std::string& path) {
  TD_ASSIGN_OR_RETURN(const std::string text, formats::ReadTokenFile(path));
  Token token;
  token.digest_ = formats::Sha256().Add(text).Finish();
  return token;
}

absl::Status Token::Check(std::optional<absl::string_view> header) const {
  constexpr absl::string_view kScheme = "Bearer ";
  if (!header || !absl::StartsWithIgnoreCase(*header, kScheme)) {
    return absl::UnauthenticatedError(
        "expected a token, got none; set TENSORD_TOKEN, or send 'authorization: Bearer TOKEN'");
  }
  header->remove_prefix(kScheme.size());
  const std::string digest = formats::Sha256().Add({header->data(), header->size()}).Finish();
  if (CRYPTO_memcmp(digest.data(), digest_.data(), digest.size()) == 0) return absl::OkStatus();
  return absl::UnauthenticatedError("expected this server's token, got another");
}

}  // namespace tensord::server
