// Sorting along the last axis, which is all that the back ends do.
#pragma once

#include "tensord/kernels/context.h"
#include "tensord/kernels/elements/source.h"

namespace tensord::kernels {

// Turns an element's bits into an unsigned key of the same width, which rises in the wanted order.
// The default leaves them as they are.
struct KeyCoder {
  KeyCoder() = default;
  KeyCoder(DType dtype, bool descending);

  template <typename Key>
  TD_PORTABLE Key Encode(Key bits) const {
    const auto top = static_cast<Key>(sign);
    Key key = bits ^ top;
    if (infinity != 0) {
      const Key magnitude = bits & (top - 1);
      key = (bits & top) != 0 ? top - magnitude : top + magnitude;
      if (magnitude > static_cast<Key>(infinity)) key = top + (top - 1);
    }
    return key ^ static_cast<Key>(flip);
  }

  // False for the keys that several bit patterns share: those of zero and of NaN.
  template <typename Key>
  TD_PORTABLE bool Decode(Key key, Key& bits) const {
    const auto top = static_cast<Key>(sign);
    key ^= static_cast<Key>(flip);
    bits = infinity != 0 && key < top ? top + (top - key) : key ^ top;
    return infinity == 0 || (key != top && key != top + (top - 1));
  }

  uint64_t sign = 0;      // 0 for unsigned types.
  uint64_t infinity = 0;  // 0 for integers.
  uint64_t flip = 0;
};

template <typename Bits>
using KeyOf = std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t>;

// From [rows, length] to [rows, kept].
struct RowSort {
  template <typename Bits>
  TD_PORTABLE void Write(int64_t row, int64_t rank, uint32_t index) const {
    static_cast<Bits*>(values)[row * kept + rank] =
        static_cast<const Bits*>(input)[row * length + index];
    indices[row * kept + rank] = index;
  }

  const void* input;
  void* values;
  int64_t* indices;
  int element_bytes;
  KeyCoder coder;
  int64_t rows;
  int64_t length;
  int64_t kept;
};

absl::Status SortRowsCpu(Context& context, const RowSort& sort);

// The most that a GPU block sorts in shared memory. SelectRowsCuda keeps no more than this, and
// RadixSortRowsCuda is for the rest.
inline constexpr int kBlockSortSize = 2048;
absl::Status SelectRowsCuda(Context& context, const RowSort& sort);
absl::Status RadixSortRowsCuda(Context& context, const RowSort& sort);

}  // namespace tensord::kernels
