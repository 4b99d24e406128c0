#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <span>

// These need <cstdio>, and the numbers in the second depend on the first.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "tensord/formats/orientation.h"
#include "tensord/formats/photo_codecs.h"

namespace tensord::formats {
namespace {

int64_t PartsOf(int64_t whole, int64_t part) { return (whole + part - 1) / part; }

// libjpeg reports an error by a call that must not return, so it jumps back to Try().
class JpegReader {
 public:
  JpegReader(std::string_view file, const KeepGoing* keep_going)
      : file_(file), keep_going_(keep_going) {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = Fail;
    errors_.emit_message = Warn;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&info_); }

  absl::StatusOr<PhotoHeader> ReadHeader() {
    TD_RETURN_IF_ERROR(Try([&] {
      jpeg_create_decompress(&info_);
      jpeg_mem_src(&info_, reinterpret_cast<const uint8_t*>(file_.data()), file_.size());
      if (keep_going_ == nullptr) jpeg_save_markers(&info_, JPEG_APP0 + 1, 0xFFFF);
      jpeg_read_header(&info_, TRUE);
      has_several_scans_ = jpeg_has_multiple_scans(&info_) != FALSE;
    }));
    PhotoHeader header = {static_cast<int32_t>(info_.image_width),
                          static_cast<int32_t>(info_.image_height)};
    if (has_several_scans_) header.working_bytes = 2 * header.pixels() * info_.num_components;
    if (keep_going_ == nullptr && HasPlainHeader()) header.jpeg_scan = DescribeScan();
    for (jpeg_saved_marker_ptr marker = info_.marker_list; marker != nullptr;
         marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (!data.starts_with(kExifMark)) continue;
      header.orientation = OrientationIn(data);
      break;
    }
    return header;
  }

  absl::Status Decode(uint8_t* rgb) {
    const bool has_inks = info_.jpeg_color_space == JCS_CMYK || info_.jpeg_color_space == JCS_YCCK;
    std::vector<uint8_t> inks(has_inks ? size_t{4} * info_.image_width : 0);
    info_.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    info_.progress = &progress_;
    return Try([&] {
      jpeg_start_decompress(&info_);
      while (info_.output_scanline < info_.output_height) {
        uint8_t* line = rgb + size_t{3} * info_.output_width * info_.output_scanline;
        uint8_t* target = has_inks ? inks.data() : line;
        jpeg_read_scanlines(&info_, &target, 1);
        if (has_inks) InksToRgb(inks, line);
      }
    });
  }

 private:
  // Each scan is a pass over the whole photo, and takes only a few bytes. Encoders write about ten.
  static constexpr int kMostScans = 100;
  static constexpr int kCallsBetweenChecks = 64;

  // Frames of a video often leave their Huffman tables out.
  bool HasPlainHeader() const {
    const auto has_tables = [&](const jpeg_component_info& component) {
      return component.dc_tbl_no < 2 && info_.dc_huff_tbl_ptrs[component.dc_tbl_no] != nullptr &&
             component.ac_tbl_no < 2 && info_.ac_huff_tbl_ptrs[component.ac_tbl_no] != nullptr &&
             component.quant_tbl_no < NUM_QUANT_TBLS &&
             info_.quant_tbl_ptrs[component.quant_tbl_no] != nullptr &&
             std::ranges::max(info_.quant_tbl_ptrs[component.quant_tbl_no]->quantval) < 256;
    };
    return !has_quirks_ && !has_several_scans_ && info_.arith_code == FALSE &&
           (info_.jpeg_color_space == JCS_YCbCr || info_.jpeg_color_space == JCS_GRAYSCALE) &&
           std::all_of(info_.comp_info, info_.comp_info + info_.num_components, has_tables);
  }

  // The scan's entropy-coded data, with its end marker. Empty unless the only other markers in it
  // are the expected restart markers, in order.
  std::string_view CodedData() const {
    const std::string_view rest =
        file_.substr(file_.size() - info_.src->bytes_in_buffer, JpegScan::kMostBytes);
    int restarts = 0;
    for (size_t at = rest.find('\xFF'); at < rest.size() - 1; at = rest.find('\xFF', at + 2)) {
      const auto marker = static_cast<uint8_t>(rest[at + 1]);
      if (marker == 0 || marker == JPEG_RST0 + restarts++ % 8) continue;
      const int64_t intervals =
          info_.restart_interval > 0 ? PartsOf(Units(), info_.restart_interval) : 1;
      return marker == JPEG_EOI && restarts == intervals ? rest.substr(0, at + 2) : "";
    }
    return "";
  }

  // The number of minimum coded units. A grey photo's unit is one block, whatever sampling factors
  // its header gives.
  int64_t Units() const {
    const bool is_grey = info_.num_components == 1;
    return PartsOf(info_.image_width, int64_t{8} * (is_grey ? 1 : info_.max_h_samp_factor)) *
           PartsOf(info_.image_height, int64_t{8} * (is_grey ? 1 : info_.max_v_samp_factor));
  }

  // Each code must fit its length and not be all ones, and a DC coefficient has at most 11 bits.
  static bool IsValid(const JHUFF_TBL& table, bool is_dc) {
    int64_t patterns = 0;  // How many 16-bit patterns start with one of the codes.
    size_t codes = 0;
    for (int length = 1; length <= 16; ++length) {
      patterns += int64_t{table.bits[length]} << (16 - length);
      codes += table.bits[length];
    }
    const auto fits = [&](uint8_t symbol) { return !is_dc || symbol <= 11; };
    return patterns < 1 << 16 && codes <= 256 &&
           std::all_of(table.huffval, table.huffval + codes, fits);
  }

  std::shared_ptr<const JpegScan> DescribeScan() const {
    JpegScan scan = {.data = CodedData()};
    for (const jpeg_component_info* component :
         std::span(info_.cur_comp_info, info_.comps_in_scan)) {
      const int blocks =
          info_.num_components == 1 ? 1 : component->h_samp_factor * component->v_samp_factor;
      if (scan.blocks_per_unit + blocks > D_MAX_BLOCKS_IN_MCU) return nullptr;
      const uint32_t mask = ((1U << blocks) - 1) << scan.blocks_per_unit;
      scan.dc_tables |= mask * component->dc_tbl_no;
      scan.ac_tables |= mask * component->ac_tbl_no;
      scan.blocks_per_unit += blocks;
    }
    scan.blocks = static_cast<int32_t>(Units() * scan.blocks_per_unit);
    scan.blocks_per_restart = static_cast<int32_t>(info_.restart_interval) * scan.blocks_per_unit;
    for (int i = 0; i < 4; ++i) {
      const JHUFF_TBL* table = i < 2 ? info_.dc_huff_tbl_ptrs[i] : info_.ac_huff_tbl_ptrs[i - 2];
      if (table == nullptr) continue;
      if (!IsValid(*table, i < 2)) return nullptr;
      std::copy_n(table->bits + 1, 16, scan.tables[i].counts.begin());
      std::ranges::copy(table->huffval, scan.tables[i].symbols.begin());
    }
    return scan.data.empty() ? nullptr : std::make_shared<const JpegScan>(scan);
  }

  // Adobe's programs store each ink inverted, and the others have followed them.
  static void InksToRgb(const std::vector<uint8_t>& inks, uint8_t* rgb) {
    for (size_t at = 0; at < inks.size(); at += 4) {
      for (size_t c = 0; c < 3; ++c) *rgb++ = (inks[at + c] * inks[at + 3] + 127) / 255;
    }
  }

  // `work` must not create objects with destructors, since longjmp would skip them.
  template <typename Work>
  absl::Status Try(const Work& work) {
    if (setjmp(jump_) == 0) work();  // NOLINT(cert-err52-cpp,modernize-avoid-setjmp-longjmp)
    return status_;
  }

  static JpegReader& Of(j_common_ptr info) { return *static_cast<JpegReader*>(info->client_data); }

  [[noreturn]] static void Fail(j_common_ptr info) {
    char cause[JMSG_LENGTH_MAX];
    info->err->format_message(info, cause);
    Of(info).status_.Update(
        Invalid("expected a whole JPEG photo, got a damaged or unusual one: ", cause));
    std::longjmp(Of(info).jump_, 1);  // NOLINT(cert-err52-cpp,modernize-avoid-setjmp-longjmp)
  }

  // After most warnings libjpeg invents pixels, so those are errors here. The harmless warnings are
  // about quirks of cameras. A file with a single Huffman-coded scan may lack its end marker, since
  // another warning follows if it lacks data too.
  static void Warn(j_common_ptr info, int level) {
    const int code = info->err->msg_code;
    const bool needs_end = Of(info).has_several_scans_ || Of(info).info_.arith_code != FALSE;
    const bool is_harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                             code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL ||
                             (code == JWRN_JPEG_EOF && !needs_end);
    if (level >= 0) return;
    if (!is_harmless) Fail(info);
    Of(info).has_quirks_ = true;
  }

  static void Watch(j_common_ptr info) {
    JpegReader& self = Of(info);
    if (self.info_.input_scan_number > kMostScans) {
      self.status_ = Invalid("expected a JPEG photo of at most ", kMostScans, " scans, got more");
    } else if (++self.progress_calls_ % kCallsBetweenChecks == 0) {
      self.status_ = (*self.keep_going_)();
    }
    if (!self.status_.ok()) Fail(info);
  }

  const std::string_view file_;
  const KeepGoing* const keep_going_;  // Null if only the header is wanted.
  jpeg_decompress_struct info_ = {};
  jpeg_error_mgr errors_ = {};
  jpeg_progress_mgr progress_ = {.progress_monitor = Watch};
  int progress_calls_ = 0;
  bool has_several_scans_ = false;
  bool has_quirks_ = false;
  std::jmp_buf jump_ = {};
  absl::Status status_;
};

}  // namespace

absl::StatusOr<PhotoHeader> ReadJpegHeader(std::string_view file) {
  return JpegReader(file, nullptr).ReadHeader();
}

absl::Status DecodeJpeg(std::string_view file, uint8_t* rgb, const KeepGoing& keep_going) {
  JpegReader reader(file, &keep_going);
  TD_RETURN_IF_ERROR(reader.ReadHeader().status());
  return reader.Decode(rgb);
}

}  // namespace tensord::formats
