// The copies that layout.cc plans and the back ends carry out. They move units: the largest size,
// up to 16 bytes, that is contiguous and aligned in both the source and the destination.
#pragma once

#include "tensord/kernels/context.h"
#include "tensord/kernels/elements/source.h"

namespace tensord::kernels {

struct alignas(16) Unit16 {
  uint64_t halves[2];
};

template <typename Visit>
auto VisitUnit(int bytes, const Visit& visit) {
  if (bytes == 1) return visit(uint8_t{});
  if (bytes == 2) return visit(uint16_t{});
  if (bytes == 4) return visit(uint32_t{});
  return bytes == 8 ? visit(uint64_t{}) : visit(Unit16{});
}

struct Ends {
  const void* from;
  void* to;
  int unit_bytes;
};

// Tensor 0 of a walk is the source, and tensor 1 the destination.
struct StridedMove {
  Ends ends;
  Walk walk;
};

// Matrices with a column stride of 1 in the source, and a row stride of 1 in the destination.
struct TransposingMove {
  Ends ends;
  Walk matrices;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;     // In the source.
  int64_t column_stride;  // In the destination.
};

// From [outer, length, inner] to [outer, picks, inner].
struct GatherMove {
  // The source of the unit at `place`.
  template <typename Index, typename Picks>
  TD_PORTABLE Index Origin(Index place, const Picks& picked) const {
    const Index within = inner.Peel(place);
    const auto index = static_cast<Index>(picked[picks.Peel(place)]);
    const auto size = static_cast<Index>(length);
    // Clamp to stay in bounds. CheckIndex reports bad indices separately.
    const Index wrapped = Clamp<Index>(index < 0 ? index + size : index, 0, size - 1);
    return (place * size + wrapped) * static_cast<Index>(inner.value()) + within;
  }

  Ends ends;
  Integers indices;
  int64_t count;
  int64_t length;
  Divisor picks;
  Divisor inner;
};

struct CheckIndex {
  TD_PORTABLE void operator()(int64_t place) const {
    if (indices[place] < -length || indices[place] >= length) fault->Raise(indices[place]);
  }

  Integers indices;
  int64_t length;
  DataFault* fault;
};

absl::Status MoveCpu(Context& context, const StridedMove& move);
absl::Status MoveCpu(Context& context, const TransposingMove& move);
absl::Status MoveCpu(Context& context, const GatherMove& move);
absl::Status MoveCuda(Context& context, const StridedMove& move);
absl::Status MoveCuda(Context& context, const TransposingMove& move);
absl::Status MoveCuda(Context& context, const GatherMove& move);

}  // namespace tensord::kernels
