#include "tensord/server/models/nvjpeg_decoder.h"

#include <tbb/task_group.h>

#include "tensord/kernels/cuda/handles.h"
#include "tensord/kernels/for_each.h"
#include "tensord/kernels/image/jpeg_scan.h"
#include "tensord/server/models/nvjpeg.h"
#include "tensord/server/models/pinned_files.h"

namespace tensord::server {
namespace {

class NvjpegDecoder final : public engine::PhotoDecoder {
 public:
  NvjpegDecoder(std::unique_ptr<Nvjpeg> nvjpeg, int ordinal, const HostDecoder& host,
                engine::HostBudget& budget)
      : nvjpeg_(std::move(nvjpeg)), ordinal_(ordinal), host_(host), budget_(budget) {}

  const char* name() const override { return nvjpeg_->in_hardware() ? "nvjpeg" : "nvjpeg-hybrid"; }

  absl::StatusOr<engine::PhotoFile> Open(std::string_view bytes) const override {
    TD_ASSIGN_OR_RETURN(engine::PhotoFile photo, host_.Open(bytes));
    if (photo.jpeg_scan != nullptr && !nvjpeg_->Takes(photo)) photo.jpeg_scan = nullptr;
    return photo;
  }

  // A photo that nvJPEG refuses, or whose data seems incomplete, goes to libjpeg, which decodes or
  // refuses it.
  absl::Status Decode(kernels::Context& context, std::span<const Task> tasks) const override {
    std::vector<Task> ours;
    std::vector<Task> others;
    for (const Task& task : tasks)
      (task.photo->jpeg_scan != nullptr ? ours : others).push_back(task);
    if (ours.empty()) return host_.Decode(context, others);
    // nvJPEG writes the pixels on other streams, so earlier work on that memory must finish first.
    TD_RETURN_IF_ERROR(context.FinishPhase());

    PinnedFiles pinned(pinned_pool_);
    TD_RETURN_IF_ERROR(pinned.Copy(ours));
    uint32_t* const whole = context.report().candidates;
    absl::Status checked;
    tbb::task_group beside;
    beside.run([&] { checked = CheckScans(context, pinned.scans(), whole); });
    std::vector<Verdict> verdicts(ours.size());
    const absl::Status decoded = DecodeAll(context, pinned.tasks(), verdicts.data());
    beside.wait();
    TD_RETURN_IF_ERROR(decoded);
    TD_RETURN_IF_ERROR(checked);
    for (size_t i = 0; i < ours.size(); ++i) {
      if (whole[i] == 0 || verdicts[i] == Verdict::kRefused) others.push_back(ours[i]);
    }
    return host_.Decode(context, others);
  }

 private:
  enum class Verdict { kDecoded, kRefused };

  // It may run on any thread.
  absl::Status CheckScans(kernels::Context& context, std::span<const JpegScan> scans,
                          uint32_t* whole) const {
    TD_RETURN_IF_ERROR(kernels::CudaStatus(cudaSetDevice(ordinal_)));
    absl::Status status = CheckJpegScans(context, scans, whole);
    status.Update(context.FinishPhase());
    return status;
  }

  // The hardware decoder gains from a batch, and the hybrid one from the CPU's threads.
  absl::Status DecodeAll(kernels::Context& context, std::span<const Task> tasks,
                         Verdict* verdicts) const {
    if (!nvjpeg_->in_hardware()) {
      return ParallelPieces(context, std::ssize(tasks), kernels::kCostOfCpuPhase,
                            [&](int64_t index, int64_t /*end*/) {
                              return DecodeOrRefuse(tasks.subspan(index, 1), verdicts + index);
                            });
    }
    for (size_t done = 0; done < tasks.size();) {
      TD_RETURN_IF_ERROR(context.CheckInterrupt());
      const size_t count = Nvjpeg::BatchLength(tasks.subspan(done));
      TD_RETURN_IF_ERROR(DecodeOrRefuse(tasks.subspan(done, count), verdicts + done));
      done += count;
    }
    return absl::OkStatus();
  }

  // If a batch fails, each of its photos is retried alone, so that a photo's pixels never depend on
  // the other photos.
  absl::Status DecodeOrRefuse(std::span<const Task> tasks, Verdict* verdicts) const {
    absl::Status status = DecodeWithinBudget(tasks);
    if (status.ok() || (tasks.size() == 1 && absl::IsResourceExhausted(status))) return status;
    TD_RETURN_IF_ERROR(kernels::DeviceHealth());
    if (tasks.size() == 1) {
      *verdicts = Verdict::kRefused;
      return absl::OkStatus();
    }
    for (const Task& task : tasks) TD_RETURN_IF_ERROR(DecodeOrRefuse({&task, 1}, verdicts++));
    return absl::OkStatus();
  }

  // On the host, the hardware decoder copies the files, and the hybrid one holds the coefficients.
  absl::Status DecodeWithinBudget(std::span<const Task> tasks) const {
    engine::Charge charge(&budget_);
    for (const auto& [photo, pixels] : tasks) {
      TD_RETURN_IF_ERROR(
          charge.Add(nvjpeg_->in_hardware() ? std::ssize(photo->bytes) : 6 * photo->pixel_count(),
                     "decoding"));
    }
    return nvjpeg_->Decode(tasks);
  }

  const std::unique_ptr<Nvjpeg> nvjpeg_;
  const int ordinal_;
  const HostDecoder& host_;
  engine::HostBudget& budget_;
  mutable PinnedFiles::Pool pinned_pool_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<engine::PhotoDecoder>> OpenNvjpegDecoder(engine::Device& device,
                                                                        const HostDecoder& host,
                                                                        engine::HostBudget& budget,
                                                                        bool hardware) {
  TD_ASSIGN_OR_RETURN(std::unique_ptr<Nvjpeg> nvjpeg, Nvjpeg::Open(device, hardware));
  return std::make_unique<NvjpegDecoder>(std::move(nvjpeg), device.ordinal, host, budget);
}

}  // namespace tensord::server
