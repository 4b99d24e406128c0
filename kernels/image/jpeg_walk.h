// Follows a JPEG's Huffman codes through one piece of its data, without decoding any value. Huffman
// codes resynchronise quickly after a wrong start. So all pieces are walked in parallel, and then
// again from where the previous piece ended, until no starting point changes.
#pragma once

#include "tensord/kernels/context.h"

namespace tensord::kernels {

// What a code means to a walk.
struct alignas(2) CodeStep {
  static constexpr uint8_t kEndOfBlock = 64;

  uint8_t bits;  // The length of the code plus its value. 0 if there is no such code.
  uint8_t coefficients;
};

struct CodeTable {
  static constexpr int kShortBits = 10;
  static constexpr int32_t kFirstLong = 0xFC00;  // Most of the longer codes are from here up.

  // `next` is the next 16 bits of the data.
  TD_PORTABLE CodeStep Find(uint32_t next) const {
    const CodeStep step = *(next >= kFirstLong ? long_codes + (next - kFirstLong)
                                               : short_codes + (next >> (16 - kShortBits)));
    if (step.bits != 0) return step;
    for (int length = kShortBits + 1; length <= 16; ++length) {
      const auto code = static_cast<int32_t>(next >> (16 - length));
      if (code < ends[length]) return in_order[code + offsets[length]];
    }
    return {};
  }

  CodeStep short_codes[1 << kShortBits];
  CodeStep long_codes[0x10000 - kFirstLong];
  CodeStep in_order[256];
  int32_t ends[17];     // By length: one past the last code.
  int32_t offsets[17];  // By length: from a code to its place in `in_order`.
};

// Where a piece's first whole code starts.
struct alignas(4) WalkPlace {
  bool operator==(const WalkPlace&) const = default;

  uint8_t bit;
  uint8_t block;  // In its unit.
  uint8_t coefficient;
};

// A piece's block counts for the restart intervals that it shares with other pieces: before its
// first restart, and after its last.
struct LooseBlocks {
  int32_t before_restarts;  // -1 if it has no restart.
  int32_t last;
};

struct Walked {
  WalkPlace next = {};  // In the next piece.
  int32_t blocks = 0;
  LooseBlocks loose = {-1, 0};
  bool faulty = false;
};

// Reads the coded bits, without the zero that follows each byte of 0xFF, up to a marker.
class ScanBits {
 public:
  // `data` is aligned to 4 bytes, and can be read up to the next such boundary after its end
  // marker.
  TD_PORTABLE ScanBits(const uint8_t* data, int32_t begin, int32_t end)
      : data_(data), at_(begin + (begin > 0 && data[begin - 1] == 0xFF ? 1 : 0)), end_(end) {}

  // Afterwards it holds the longest code and value, or all the bits before a marker.
  TD_PORTABLE void Fill() {
    while (held_ < 32 && !at_marker_) {
      const uint32_t word = reinterpret_cast<const uint32_t*>(data_)[at_ / 4];
      const bool has_ff = ((~word - 0x01010101) & word & 0x80808080) != 0;
      if (at_ % 4 == 0 && !has_ff) {
        const uint64_t in_order =
            word << 24 | (word & 0xFF00) << 8 | (word >> 8 & 0xFF00) | word >> 24;
        bits_ |= in_order << (32 - held_);
        held_ += 32;
        if (at_ < end_) own_ += 32;
        at_ += 4;
        Prefetch();
        return;
      }
      const uint64_t byte = word >> (at_ % 4 * 8) & 0xFF;
      at_marker_ = byte == 0xFF && data_[at_ + 1] != 0;
      if (at_marker_) return;
      bits_ |= byte << (56 - held_);
      held_ += 8;
      if (at_ < end_) own_ += 8;
      at_ += byte == 0xFF ? 2 : 1;
    }
  }

  TD_PORTABLE uint32_t Next16() const { return static_cast<uint32_t>(bits_ >> 48); }
  TD_PORTABLE int32_t held() const { return held_; }
  TD_PORTABLE bool at_marker() const { return at_marker_; }
  // Whether all of the piece has been read, and how many bits beyond it.
  TD_PORTABLE bool done() const { return at_ >= end_ && own_ <= 0; }
  TD_PORTABLE int32_t excess() const { return -own_; }

  TD_PORTABLE void Skip(int32_t count) {
    bits_ <<= count;
    held_ -= count;
    own_ -= count;
  }

  // Skips the marker, unless it lies in a later piece. Returns whether it skipped a restart marker.
  TD_PORTABLE bool PassMarker() {
    constexpr uint8_t kEndOfImage = 0xD9;
    Skip(held_);
    if (at_ >= end_) return false;
    at_ += 2;
    at_marker_ = false;
    return data_[at_ - 1] != kEndOfImage;
  }

 private:
  // Each thread of a warp reads its own part of the memory, and all wait if one misses the cache.
  TD_PORTABLE void Prefetch() const {
    if (at_ + 64 < end_) PrefetchOnGpu(data_ + at_ + 64);
  }

  const uint8_t* data_;
  uint32_t at_;
  uint32_t end_;
  uint64_t bits_ = 0;  // Buffered bits, starting at the most significant.
  int32_t held_ = 0;
  int32_t own_ = 0;  // How many of those belong to this piece.
  bool at_marker_ = false;
};

struct ScanWalker {
  static constexpr int kPieces = 1024;

  void SetLength(int32_t length) {
    bytes = length;
    piece_bytes = static_cast<int32_t>(RoundUp(Max<int64_t>(CeilDiv(bytes, kPieces), 256), 4));
    pieces = static_cast<int32_t>(CeilDiv(bytes, piece_bytes));
    // A flat area repeats its bits, so walks may fail to resynchronise, and only one more piece
    // becomes right in each round. This bounds the time spent on such a file.
    most_rounds = (512 << 10) / piece_bytes;
  }

  TD_PORTABLE Walked Walk(int32_t piece, WalkPlace place) const {
    ScanBits bits(data, piece * piece_bytes, Min((piece + 1) * piece_bytes, bytes));
    Walked walked;
    if (bits.done()) return {place};
    bits.Fill();
    bits.Skip(Min<int32_t>(place.bit, bits.held()));
    int32_t block = place.block;
    int32_t coefficient = place.coefficient;
    while (!bits.done()) {
      bits.Fill();
      const uint32_t table =
          coefficient == 0 ? dc_tables >> block & 1 : 2 + (ac_tables >> block & 1);
      const CodeStep step = tables[table].Find(bits.Next16());
      if (bits.at_marker() && (step.bits == 0 || step.bits > bits.held())) {
        // Only the padding of the last byte may come between a unit and a marker.
        walked.faulty |= block != 0 || coefficient != 0 || bits.held() >= 8;
        block = coefficient = 0;
        if (!bits.PassMarker()) continue;
        LooseBlocks& loose = walked.loose;
        if (loose.before_restarts >= 0) walked.faulty |= loose.last != blocks_per_restart;
        loose = {loose.before_restarts >= 0 ? loose.before_restarts : loose.last, 0};
        continue;
      }
      bits.Skip(Max<int32_t>(step.bits, 1));
      coefficient += step.coefficients;
      walked.faulty |=
          step.bits == 0 || (coefficient > 64 && step.coefficients != CodeStep::kEndOfBlock);
      if (coefficient < 64) continue;
      coefficient = 0;
      block = block + 1 < blocks_per_unit ? block + 1 : 0;
      ++walked.blocks;
      ++walked.loose.last;
    }
    walked.next = {static_cast<uint8_t>(bits.excess()), static_cast<uint8_t>(block),
                   static_cast<uint8_t>(coefficient)};
    return walked;
  }

  // Whether the intervals that span several pieces are full. `loose` has an entry for each piece.
  TD_PORTABLE bool FillIntervals(const LooseBlocks* loose) const {
    bool are_full = true;
    for (int32_t piece = 0, open = 0; piece < pieces && blocks_per_restart > 0; ++piece) {
      if (loose[piece].before_restarts >= 0) {
        are_full &= open + loose[piece].before_restarts == blocks_per_restart;
        open = 0;
      }
      open += loose[piece].last;
    }
    return are_full;
  }

  const uint8_t* data;
  int32_t bytes;
  int32_t piece_bytes;
  int32_t pieces;
  int32_t most_rounds;
  int32_t blocks;
  int32_t blocks_per_restart;
  int32_t blocks_per_unit;
  uint32_t dc_tables;
  uint32_t ac_tables;
  CodeTable tables[4];
};

// `walkers` is in the GPU's memory.
absl::Status CheckJpegScansCuda(Context& context, const ScanWalker* walkers, int count,
                                uint32_t* whole);

}  // namespace tensord::kernels
