// The coded data of a baseline JPEG file, and what it takes to count its blocks.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tensord {

// As the file has it, and checked to be valid.
struct HuffmanCodes {
  std::array<uint8_t, 16> counts = {};  // Of the codes of each length from 1.
  std::array<uint8_t, 256> symbols = {};
};

struct JpegScan {
  static constexpr int64_t kMostBytes = 16 << 20;

  // Up to and with the end marker. Its only other markers are restarts.
  std::string_view data;
  std::array<HuffmanCodes, 4> tables;  // Two for the first coefficients, then two for the others.
  int32_t blocks = 0;
  int32_t blocks_per_restart = 0;  // 0 if it has no restarts.
  // A unit is the blocks of all components that cover one patch of the photo. Bit i of the two
  // masks tells which table of a pair its block i uses.
  int32_t blocks_per_unit = 0;
  uint32_t dc_tables = 0;
  uint32_t ac_tables = 0;
};

}  // namespace tensord
