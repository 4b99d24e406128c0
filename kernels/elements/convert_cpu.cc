#include "tensord/kernels/elements/convert.h"

namespace tensord::kernels {

template <typename C>
void LoadChunk(Elements from, int64_t first, int64_t stride, int64_t count, C* __restrict to) {
  VisitStorage(from.dtype, [&]<typename T>(T /*type*/) {
    const T* stored = static_cast<const T*>(from.data) + first;
    if (stride == 1) {
      for (int64_t i = 0; i < count; ++i) to[i] = Widen<C>(stored[i]);
    } else {
      for (int64_t i = 0; i < count; ++i) to[i] = Widen<C>(stored[i * stride]);
    }
  });
}

template <typename C>
void StoreChunk(const C* from, int64_t count, Elements to, int64_t first) {
  VisitStorage(to.dtype, [&, from, count]<typename T>(T /*type*/) {
    T* __restrict stored = static_cast<T*>(to.data) + first;
    // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): the caller has filled `count` values.
    for (int64_t i = 0; i < count; ++i) stored[i] = Narrow<T>(from[i]);
  });
}

template void LoadChunk(Elements, int64_t, int64_t, int64_t, float*);
template void LoadChunk(Elements, int64_t, int64_t, int64_t, double*);
template void LoadChunk(Elements, int64_t, int64_t, int64_t, int32_t*);
template void LoadChunk(Elements, int64_t, int64_t, int64_t, int64_t*);
template void StoreChunk(const float*, int64_t, Elements, int64_t);
template void StoreChunk(const double*, int64_t, Elements, int64_t);
template void StoreChunk(const int32_t*, int64_t, Elements, int64_t);
template void StoreChunk(const int64_t*, int64_t, Elements, int64_t);

}  // namespace tensord::kernels
