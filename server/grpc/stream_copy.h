#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace tensord::server {

// A memcpy for memory that only the GPU will read. Its non-temporal stores avoid fetching the cache
// lines that it overwrites.
inline void StreamCopy(void* destination, const void* source, size_t bytes) {
  auto* to = static_cast<char*>(destination);
  const auto* from = static_cast<const char*>(source);
  size_t done = 0;
#ifdef __SSE2__
  constexpr size_t kLine = 64;
  constexpr size_t kLookahead = 2048;
  done = std::min(bytes, -reinterpret_cast<uintptr_t>(to) % kLine);
  std::memcpy(to, from, done);
  for (; bytes - done >= kLine; done += kLine) {
    __builtin_prefetch(from + std::min(done + kLookahead, bytes), 0, 2);
    for (size_t at = done; at < done + kLine; at += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
    }
  }
  _mm_sfence();
#endif
  std::memcpy(to + done, from + done, bytes - done);
}

}  // namespace tensord::server
