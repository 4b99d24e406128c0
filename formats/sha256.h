#pragma once

#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace tensord::formats {

class Sha256 {
 public:
  static constexpr size_t kDigits = 64;

  Sha256();
  Sha256& Add(std::string_view bytes);
  // In lower-case hexadecimal. Call it once.
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> state_;
};

}  // namespace tensord::formats
