#include "tensord/engine/ops/photos.h"

#include "tensord/engine/exec/stopwatch.h"
#include "tensord/engine/ops/attributes.h"
#include "tensord/proto/convert.h"

namespace tensord::engine {
namespace {

using kernels::InputFormat;
using kernels::PixelView;

constexpr double kDecodeNanosecondsPerPixel = 10;
constexpr int32_t kLongestSide = 1 << 16;
constexpr int64_t kMostImages = 4096;

// An image to resize. It is a file, or else one index of the batch of a tensor.
struct ImageSource {
  const PhotoFile* file = nullptr;
  const TensorView* pixels = nullptr;
  int64_t index = 0;
  kernels::Size size;
};

// An image of the result: a region of one of the sources.
struct ResizedItem {
  size_t source = 0;
  int32_t x = 0;
  int32_t y = 0;
  kernels::Size size;
  kernels::Fit fit;
};

struct ResizePlan {
  absl::Status Run(kernels::Context& context) const {
    Stopwatch stopwatch;
    std::vector<kernels::Buffer> decoded;
    std::vector<PhotoDecoder::Task> tasks;
    std::vector<PixelView> views;
    for (const auto& [file, pixels, index, size] : sources) {
      if (file == nullptr) {
        const int64_t bytes = int64_t{3} * size.width * size.height;
        views.push_back(PixelView::Dense(pixels->as<uint8_t>() + index * bytes, size));
        continue;
      }
      TD_ASSIGN_OR_RETURN(decoded.emplace_back(), context.Allocate(3 * file->pixel_count()));
      tasks.push_back({file, static_cast<uint8_t*>(decoded.back().get())});
      views.push_back(
          PixelView::Dense(tasks.back().pixels, file->stored_size).Upright(file->orientation));
    }
    if (!tasks.empty()) {
      TD_RETURN_IF_ERROR(decoder->Decode(context, tasks));
      times->decode += stopwatch.Lap();
    }
    std::vector<kernels::FittedImage> images;
    images.reserve(items.size());
    for (const ResizedItem& item : items) {
      images.push_back({views[item.source].Part(item.x, item.y, item.size), item.fit});
    }
    TD_RETURN_IF_ERROR(ResizeImages(context, images, format, out->data));
    TD_RETURN_IF_ERROR(context.FinishPhase());
    times->resize += stopwatch.Lap();
    return absl::OkStatus();
  }

  std::vector<ImageSource> sources;
  std::vector<ResizedItem> items;
  InputFormat format;
  const TensorView* out = nullptr;
  const PhotoDecoder* decoder = nullptr;
  StageTimes* times = nullptr;
};

Kernel KernelOf(ResizePlan plan, Binder& binder) {
  Work work;
  for (const ImageSource& source : plan.sources) {
    if (source.file == nullptr) continue;
    work.serial += kDecodeNanosecondsPerPixel * static_cast<double>(source.file->pixel_count());
  }
  for (const ResizedItem& item : plan.items) {
    work.parallel += 12.0 * item.size.width * item.size.height;
  }
  binder.AddWork(work);
  binder.DeclareWaits();
  plan.decoder = binder.photo_decoder();
  plan.times = &binder.stage_times();
  return [plan = std::move(plan)](kernels::Context& context) { return plan.Run(context); };
}

absl::Status ReadPerChannel(const char* name, const google::protobuf::RepeatedField<double>& values,
                            std::array<double, 3>& channels) {
  if (values.empty()) return absl::OkStatus();
  if (values.size() != 1 && values.size() != 3) {
    return Invalid(name, ": expected 1 or 3 numbers, got ", values.size());
  }
  for (int c = 0; c < 3; ++c) {
    channels[c] = values[c % values.size()];
    if (!std::isfinite(channels[c])) {
      return Invalid(name, ": expected finite numbers, got ", channels[c]);
    }
  }
  return absl::OkStatus();
}

absl::Status AddPixels(const TensorView& pixels, std::vector<ImageSource>& sources) {
  const TensorSpec& spec = pixels.spec;
  TD_ASSIGN_OR_RETURN(const kernels::Size size, InContext("images", SizeOfPixels(spec)));
  const int64_t count = spec.rank() == 4 ? spec.dim(0) : 1;
  if (count + std::ssize(sources) > kMostImages) {
    return Invalid("images: expected at most ", kMostImages, ", got more");
  }
  for (int64_t index = 0; index < count; ++index)
    sources.push_back({nullptr, &pixels, index, size});
  return absl::OkStatus();
}

absl::StatusOr<std::vector<ResizedItem>> ItemsOf(const v1::ResizeImagesOp& op,
                                                 const std::vector<ImageSource>& sources) {
  std::vector<ResizedItem> items;
  if (op.roi().empty()) {
    for (const ImageSource& source : sources) {
      items.push_back({.source = items.size(), .size = source.size});
    }
    return items;
  }
  if (sources.size() != 1) return Invalid("roi: expected one image with it, got ", sources.size());
  if (op.roi_size() % 4 != 0 || op.roi_size() > 4 * kMostImages) {
    return Invalid("roi: expected x,y,width,height for each of at most ", kMostImages,
                   " regions, got ", op.roi_size(), " numbers");
  }
  const kernels::Size whole = sources[0].size;
  const auto within = [](int64_t start, int64_t length, int64_t side) {
    return start >= 0 && length > 0 && start < side && length <= side - start;
  };
  for (int i = 0; i < op.roi_size(); i += 4) {
    if (!within(op.roi(i), op.roi(i + 2), whole.width) ||
        !within(op.roi(i + 1), op.roi(i + 3), whole.height)) {
      return Invalid("roi: expected a region within ", SizeText(whole), ", got ", op.roi(i), ",",
                     op.roi(i + 1), ",", op.roi(i + 2), ",", op.roi(i + 3));
    }
    const auto at = [&](int offset) { return static_cast<int32_t>(op.roi(i + offset)); };
    items.push_back({0, at(0), at(1), {at(2), at(3)}});
  }
  return items;
}

}  // namespace

absl::StatusOr<kernels::Size> SizeOfPixels(const TensorSpec& spec) {
  const auto is_side = [](int64_t length) { return length > 0 && length <= kLongestSide; };
  if (spec.dtype() != DType::kU8 || spec.rank() < 3 || spec.rank() > 4 || spec.dim(-1) != 3 ||
      !is_side(spec.dim(-2)) || !is_side(spec.dim(-3))) {
    return Invalid("expected RGB pixels as u8 [H, W, 3] with sides from 1 to ", kLongestSide,
                   ", got ", spec.ToString());
  }
  return kernels::Size{static_cast<int32_t>(spec.dim(-2)), static_cast<int32_t>(spec.dim(-3))};
}

absl::StatusOr<InputFormat> ReadInputFormat(const v1::ResizeImagesOp& op) {
  InputFormat format = {.size = FromProto(op.size()), .bgr = op.bgr()};
  TD_RETURN_IF_ERROR(CheckSize("size", format.size));
  if (std::max(format.size.width, format.size.height) > kLongestSide) {
    return Invalid("size: expected sides of at most ", kLongestSide, ", got ",
                   SizeText(format.size));
  }
  TD_RETURN_IF_ERROR(ReadEnum("filter", op.filter(), format.filter));
  if (op.fill() < 0 || op.fill() > 255) return Invalid("fill: expected 0 to 255, got ", op.fill());
  format.fill = static_cast<uint8_t>(op.fill());
  TD_RETURN_IF_ERROR(ReadPerChannel("mean", op.mean(), format.mean));
  TD_RETURN_IF_ERROR(ReadPerChannel("deviation", op.deviation(), format.deviation));
  if (const double least = std::ranges::min(format.deviation); least < 1) {
    return Invalid("deviation: expected 1 or more, got ", least,
                   "; if the mean and deviation are for values from 0 to 1, multiply both by 255");
  }
  int layout = 0;
  TD_RETURN_IF_ERROR(ReadEnum("layout", op.layout(), layout));
  format.channels_last = op.layout() == v1::LAYOUT_CHANNELS_LAST;
  constexpr v1::DType kTypes[] = {v1::D_TYPE_UNSPECIFIED, v1::D_TYPE_F32, v1::D_TYPE_F16,
                                  v1::D_TYPE_BF16,        v1::D_TYPE_U8,  v1::D_TYPE_I8};
  if (std::ranges::count(kTypes, op.dtype()) == 0) {
    return Invalid("dtype: expected f32, f16, bf16, u8 or i8, got another type");
  }
  format.dtype = KnownType(op.dtype()).value_or(DType::kF32);
  return format;
}

Shape BatchShape(const InputFormat& format, int64_t images) {
  const auto [width, height] = format.size;
  return format.channels_last ? Shape{images, height, width, 3} : Shape{images, 3, height, width};
}

absl::StatusOr<Kernel> Bind(const v1::DecodeImageOp& op, Binder& binder) {
  const v1::Operand* operand = &op.file();
  TD_ASSIGN_OR_RETURN(const auto files, binder.PhotoFiles("file", {&operand, 1}));
  if (files[0] == nullptr) {
    return Invalid("file: expected a file's bytes as u8 [N] that are sent with the request");
  }
  const kernels::Size size = files[0]->upright_size();
  // Taking the nearest pixels at the same size is a copy that applies the orientation.
  ResizePlan plan = {.sources = {{.file = files[0], .size = size}},
                     .items = {{.size = size, .fit = {size}}},
                     .format = {.size = size,
                                .filter = kernels::Filter::kOpenCvNearest,
                                .channels_last = true,
                                .dtype = DType::kU8}};
  TD_ASSIGN_OR_RETURN(plan.out, binder.Result(DType::kU8, {size.height, size.width, 3}));
  return KernelOf(std::move(plan), binder);
}

absl::StatusOr<Kernel> Bind(const v1::ResizeImagesOp& op, Binder& binder) {
  if (op.images().empty() || op.images_size() > kMostImages) {
    return Invalid("images: expected 1 to ", kMostImages, ", got ", op.images_size());
  }
  ResizePlan plan;
  TD_ASSIGN_OR_RETURN(plan.format, ReadInputFormat(op));
  kernels::Resize resize = kernels::Resize::kStretch;
  TD_RETURN_IF_ERROR(ReadResize(op.resize(), resize));
  TD_ASSIGN_OR_RETURN(const auto files,
                      binder.PhotoFiles("images", {op.images().data(), op.images().size() + 0UL}));
  const TensorView* pixels = nullptr;
  for (int i = 0; i < std::ssize(files); ++i) {
    if (files[i] != nullptr) {
      plan.sources.push_back({.file = files[i], .size = files[i]->upright_size()});
      continue;
    }
    TD_ASSIGN_OR_RETURN(pixels, binder.Input("images", op.images(i), {.changing = true}));
    TD_RETURN_IF_ERROR(AddPixels(*pixels, plan.sources));
  }
  TD_ASSIGN_OR_RETURN(plan.items, ItemsOf(op, plan.sources));
  for (ResizedItem& item : plan.items) {
    TD_ASSIGN_OR_RETURN(item.fit, FitImage(resize, plan.format.size, item.size));
  }
  TD_ASSIGN_OR_RETURN(
      plan.out, binder.Result(plan.format.dtype, BatchShape(plan.format, std::ssize(plan.items))));
  if (op.roi().empty() && pixels == nullptr) {
    binder.AllowBatching({.photo_files = true});
  } else if (op.roi().empty() && files.size() == 1 && pixels->spec.rank() == 4) {
    binder.AllowBatching({.items = {pixels}});
  }
  return KernelOf(std::move(plan), binder);
}

}  // namespace tensord::engine
