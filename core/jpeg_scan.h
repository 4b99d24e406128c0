// The coded data of a baseline JPEG file, and what it takes to count its blocks.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tensord {

// A Huffman table as the file stores it, already validated.
struct HuffmanCodes {
  std::array<uint8_t, 16> counts = {};  // counts[i] is the number of codes of i + 1 bits.
  std::array<uint8_t, 256> symbols = {};
};

struct JpegScan {
  static constexpr int64_t kMostBytes = 16 << 20;

  // The entropy-coded data, including the end marker. Its only other markers are restarts.
  std::string_view data;
  std::array<HuffmanCodes, 4> tables;  // Two DC tables, then two AC tables.
  int32_t blocks = 0;
  int32_t blocks_per_restart = 0;  // 0 if it has no restarts.
  // A unit is JPEG's minimum coded unit (MCU). Bit i of each mask selects which of the two DC or AC
  // tables block i of a unit uses.
  int32_t blocks_per_unit = 0;
  uint32_t dc_tables = 0;
  uint32_t ac_tables = 0;
};

}  // namespace tensord
