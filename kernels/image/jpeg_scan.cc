#include "tensord/kernels/image/jpeg_scan.h"

#include <algorithm>

#include "tensord/kernels/image/jpeg_walk.h"

namespace tensord::kernels {
namespace {

// A symbol's low half is the length of the value. For the later coefficients, its high half is how
// many zeros come before that.
CodeStep StepOf(uint8_t symbol, int length, bool is_dc) {
  const int value_bits = symbol & 0xF;
  const int zeros = symbol >> 4;
  const bool ends_block = !is_dc && value_bits == 0 && zeros < 15;
  return {static_cast<uint8_t>(length + value_bits),
          static_cast<uint8_t>(ends_block ? CodeStep::kEndOfBlock : zeros + 1)};
}

void FillTable(const HuffmanCodes& codes, bool is_dc, CodeTable& table) {
  int32_t code = 0;
  int32_t place = 0;
  for (int length = 1; length <= 16; ++length, code *= 2) {
    table.offsets[length] = place - code;
    for (int i = 0; i < codes.counts[length - 1]; ++i) {
      const CodeStep step = table.in_order[place] = StepOf(codes.symbols[place], length, is_dc);
      if (const int spare = CodeTable::kShortBits - length; spare >= 0) {
        std::fill_n(table.short_codes + (code << spare), 1 << spare, step);
      }
      if (const int32_t first = (code << (16 - length)) - CodeTable::kFirstLong; first >= 0) {
        std::fill_n(table.long_codes + first, 1 << (16 - length), step);
      }
      ++code;
      ++place;
    }
    table.ends[length] = code;
  }
}

// Walking the pieces in order gives the same result that the GPU's rounds converge to.
bool IsWholeOnCpu(const ScanWalker& walker) {
  Walked walked;
  int32_t blocks = 0;
  std::vector<LooseBlocks> loose;
  for (int32_t piece = 0; piece < walker.pieces; ++piece) {
    walked = walker.Walk(piece, walked.next);
    if (walked.faulty) return false;
    blocks += walked.blocks;
    loose.push_back(walked.loose);
  }
  return blocks == walker.blocks && walker.FillIntervals(loose.data());
}

}  // namespace

absl::Status CheckJpegScans(Context& context, std::span<const JpegScan> scans, uint32_t* whole) {
  if (scans.empty()) return absl::OkStatus();
  std::vector<ScanWalker> walkers(scans.size());
  std::vector<uint8_t*> copies(scans.size());
  ScanWalker* on_device = nullptr;
  Scratch scratch;
  for (size_t i = 0; i < scans.size(); ++i) scratch.Add(copies[i], std::ssize(scans[i].data));
  TD_RETURN_IF_ERROR(scratch.Add(on_device, std::ssize(scans)).Allocate(context));
  for (size_t i = 0; i < scans.size(); ++i) {
    const JpegScan& scan = scans[i];
    TD_RETURN_IF_ERROR(context.Upload(copies[i], scan.data.data(), std::ssize(scan.data)));
    ScanWalker& walker = walkers[i];
    walker.data = copies[i];
    walker.SetLength(static_cast<int32_t>(scan.data.size()));
    walker.blocks = scan.blocks;
    walker.blocks_per_restart = scan.blocks_per_restart;
    walker.blocks_per_unit = scan.blocks_per_unit;
    walker.dc_tables = scan.dc_tables;
    walker.ac_tables = scan.ac_tables;
    for (int table = 0; table < 4; ++table) {
      FillTable(scan.tables[table], table < 2, walker.tables[table]);
    }
  }
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) {
      TD_RETURN_IF_ERROR(context.Upload(on_device, walkers.data(),
                                        static_cast<int64_t>(std::span(walkers).size_bytes())));
      return CheckJpegScansCuda(context, on_device, static_cast<int>(scans.size()), whole);
    }
  }
  std::ranges::transform(walkers, whole, IsWholeOnCpu);
  return absl::OkStatus();
}

}  // namespace tensord::kernels
