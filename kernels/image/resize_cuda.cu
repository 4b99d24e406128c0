#include "tensord/kernels/image/resized_pixel.h"
#include "tensord/kernels/launch.cuh"

namespace tensord::kernels {
namespace {

template <typename Bits>
__global__ void ResizeKernel(const ResizedPixel<Bits>* __restrict__ images, Size size) {
  const auto x = static_cast<int32_t>(blockIdx.x * blockDim.x + threadIdx.x);
  const auto y = static_cast<int32_t>(blockIdx.y * blockDim.y + threadIdx.y);
  if (x >= size.width || y >= size.height) return;
  const ResizedPixel<Bits> image = images[blockIdx.z];
  image.Write(x, y, image.Read(x - image.fit.left, y - image.fit.top));
}

}  // namespace

template <typename Bits>
absl::Status ResizeCuda(Context& context, const ResizedPixel<Bits>* images, int count, Size size) {
  const dim3 threads(64, 4);
  const dim3 blocks(CeilDiv(size.width, threads.x), CeilDiv(size.height, threads.y), count);
  return Launch(context, ResizeKernel<Bits>, {.blocks = blocks, .threads = threads}, images, size);
}

template absl::Status ResizeCuda(Context&, const ResizedPixel<uint8_t>*, int, Size);
template absl::Status ResizeCuda(Context&, const ResizedPixel<uint16_t>*, int, Size);
template absl::Status ResizeCuda(Context&, const ResizedPixel<uint32_t>*, int, Size);

}  // namespace tensord::kernels
