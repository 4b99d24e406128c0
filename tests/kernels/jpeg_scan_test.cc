#include "tensord/kernels/image/jpeg_scan.h"

#include <jpeglib.h>

#include <cstdio>
#include <random>

#include <gtest/gtest.h>

#include "tensord/formats/photo.h"
#include "tensord/tests/support/op_test.h"

namespace tensord::test {
namespace {

struct Encoding {
  int width = 0;
  int height = 0;
  int components = 3;
  int across = 2;  // How much coarser the colour is.
  int down = 2;
  int quality = 85;
  int restart_interval = 0;
  bool optimized = false;
  int noise = 40;  // 0 makes the photo flat.
};

std::string EncodeJpeg(const Encoding& encoding, std::mt19937& random) {
  jpeg_error_mgr errors = {};
  jpeg_compress_struct info = {.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&info);
  unsigned char* bytes = nullptr;
  unsigned long length = 0;
  jpeg_mem_dest(&info, &bytes, &length);
  info.image_width = encoding.width;
  info.image_height = encoding.height;
  info.input_components = encoding.components;
  info.in_color_space = encoding.components == 3 ? JCS_RGB : JCS_GRAYSCALE;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, encoding.quality, TRUE);
  info.comp_info[0].h_samp_factor = encoding.across;
  info.comp_info[0].v_samp_factor = encoding.down;
  info.restart_interval = encoding.restart_interval;
  info.optimize_coding = encoding.optimized ? TRUE : FALSE;
  jpeg_start_compress(&info, TRUE);
  std::vector<uint8_t> line(size_t{3} * encoding.width);
  for (uint8_t* start = line.data(); info.next_scanline < info.image_height;) {
    for (uint8_t& value : line) value = random() % (encoding.noise + 1);
    jpeg_write_scanlines(&info, &start, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  const std::unique_ptr<unsigned char, void (*)(void*)> owned(bytes, std::free);
  return {reinterpret_cast<const char*>(bytes), length};
}

class JpegScanTest : public OpTest {
 protected:
  Encoding RandomEncoding() {
    const auto one_of = [&](std::initializer_list<int> values) {
      return values.begin()[random_() % values.size()];
    };
    return {.width = 1 + static_cast<int>(random_() % 400),
            .height = 1 + static_cast<int>(random_() % 300),
            .components = one_of({1, 3, 3}),
            .across = one_of({1, 2}),
            .down = one_of({1, 2}),
            .quality = one_of({5, 75, 100}),
            .restart_interval = one_of({0, 0, 1, 7}),
            .optimized = one_of({0, 1}) == 1,
            .noise = one_of({0, 10, 255})};
  }

  bool PassesAsWhole(const std::string& file) {
    const auto header = formats::ReadPhotoHeader(file);
    if (!header.ok() || header->jpeg_scan == nullptr) return false;
    const engine::Interrupt none;
    const engine::Lease lane = *lanes().Acquire(none);
    const JpegScan* scan = header->jpeg_scan.get();
    uint32_t& whole = lane->report().candidates[0] = 2;
    EXPECT_TRUE(kernels::CheckJpegScans(*lane, {scan, 1}, &whole).ok());
    EXPECT_TRUE(lane->Wait().ok());
    EXPECT_LT(whole, 2);
    return whole == 1;
  }

  static bool Decodes(const std::string& file) {
    std::vector<uint8_t> rgb(3 * formats::ReadPhotoHeader(file)->pixels());
    return formats::DecodePhoto(file, rgb.data(), absl::OkStatus).ok();
  }

  std::mt19937 random_{17};  // NOLINT(cert-msc32-c,cert-msc51-cpp,bugprone-random-generator-seed)
};

TEST_P(JpegScanTest, WholeFilesPass) {
  for (int trial = 0; trial < 300; ++trial) {
    ASSERT_TRUE(PassesAsWhole(EncodeJpeg(RandomEncoding(), random_))) << trial;
  }
  for (const int noise : {0, 255}) {
    EXPECT_TRUE(
        PassesAsWhole(EncodeJpeg({.width = 1920, .height = 1080, .noise = noise}, random_)));
  }
}

TEST_P(JpegScanTest, NothingPassesThatLibjpegRefuses) {
  int refused = 0;
  for (int trial = 0; trial < 600; ++trial) {
    std::string file = EncodeJpeg(RandomEncoding(), random_);
    const size_t coded = formats::ReadPhotoHeader(file)->jpeg_scan->data.size() - 2;
    const size_t at = file.size() - 3 - random_() % coded;
    const size_t rest = file.size() - 2 - at;
    if (trial % 3 == 0) {
      file[at] = static_cast<char>(random_());
    } else {
      file.erase(at, trial % 3 == 1 ? rest : 1 + random_() % rest);
    }
    if (Decodes(file)) continue;
    ++refused;
    ASSERT_FALSE(PassesAsWhole(file)) << trial;
  }
  EXPECT_GT(refused, 300);
}

TEST_P(JpegScanTest, EachIntervalBetweenRestartsMustBeFull) {
  for (const int noise : {0, 255}) {
    // Its 12 units make three intervals, whether those have 4 units or 5.
    std::string file =
        EncodeJpeg({.width = 64, .height = 48, .restart_interval = 4, .noise = noise}, random_);
    EXPECT_TRUE(PassesAsWhole(file));
    file[file.find("\xFF\xDD") + 5] = 5;
    EXPECT_FALSE(Decodes(file));
    EXPECT_FALSE(PassesAsWhole(file));
  }
}

TD_ON_EVERY_BACKEND(JpegScanTest);

}  // namespace
}  // namespace tensord::test
