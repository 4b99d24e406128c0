// Gives each input to the reader that TENSORD_FUZZ_FORMAT names: an extension, "photo" or "state".
#include <filesystem>

#include "tensord/formats/file.h"
#include "tensord/formats/photo.h"
#include "tensord/formats/program_file.h"
#include "tensord/formats/state_file.h"
#include "tensord/formats/tensor_file.h"
#include "tensord/kernels/cpu_context.h"
#include "tensord/kernels/image/jpeg_scan.h"

namespace tensord::formats {
namespace {

// The readers take paths, and a program's constants may be any file in its folder.
struct Folder {
  Folder() { std::filesystem::create_directory(path); }
  ~Folder() { std::filesystem::remove_all(path); }

  const std::string path = absl::StrCat("/dev/shm/tensord-fuzz-", getpid());
};

void CheckWhole(const absl::StatusOr<HostTensor>& tensor) {
  if (tensor.ok() && tensor->spec.bytes() != std::ssize(tensor->bytes)) std::abort();
}

// The buffer has no byte to spare, so a decoder that disagrees with the header is caught.
void DecodeIfSmall(std::string_view file) {
  const absl::StatusOr<PhotoHeader> header = ReadPhotoHeader(file);
  if (!header.ok() || header->pixels() > 1 << 20) return;
  if (header->pixels() <= 0 || header->orientation < 1 || header->orientation > 8) std::abort();
  std::vector<uint8_t> rgb(3 * header->pixels());
  const bool decodes = DecodePhoto(file, rgb.data(), absl::OkStatus).ok();
  if (const JpegScan* scan = header->jpeg_scan.get()) {
    kernels::CpuContext context;
    uint32_t whole = 0;
    if (!kernels::CheckJpegScans(context, {scan, 1}, &whole).ok()) std::abort();
    if (whole != 0 && !decodes) std::abort();
  }
}

void Read(const std::string& format, const std::string& path) {
  if (format == "state") {
    const auto accept = [](const auto&...) { return absl::OkStatus(); };
    return ReadStateFile(path, accept, accept).IgnoreError();
  }
  if (NamesProgramFile(path)) return ReadProgramFile(path).IgnoreError();
  for (const auto kind : {Wanted::kFloats, Wanted::kIntegers}) {
    CheckWhole(ReadTensorFile(path, {.kind = kind, .vector = kind == Wanted::kIntegers}));
  }
  if (const auto archive = OpenArchive(path); archive.ok()) {
    for (size_t i = 0; i < (*archive)->names().size(); ++i) CheckWhole((*archive)->Read(i));
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const Folder folder;
  static const char* const format = std::getenv("TENSORD_FUZZ_FORMAT");
  if (format == nullptr) std::abort();
  const std::string_view file(reinterpret_cast<const char*>(data), size);
  if (std::string_view(format) == "photo") {
    DecodeIfSmall(file);
    return 0;
  }
  const std::string path = absl::StrCat(folder.path, "/input.", format);
  if (!WriteFile(path, {file}).ok()) std::abort();
  Read(format, path);
  return 0;
}

}  // namespace tensord::formats
