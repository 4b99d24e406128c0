// The public CudaContext, on a stream of the test's own.
#include "tensord/kernels/cuda_context.h"

#if TENSORD_WITH_CUDA

#include <thread>

#include "tensord/kernels/cuda/handles.h"
#include "tensord/kernels/elementwise/elementwise.h"
#include "tensord/tests/support/tensors.h"

namespace tensord::test {
namespace {

TEST(CudaContextTest, ItsKernelsAreInOrderWithTheCallersWork) {
  const absl::StatusOr<kernels::CudaStream> stream = kernels::MakeStream();
  if (!stream.ok() && std::getenv("TENSORD_REQUIRE_GPU") == nullptr)
    GTEST_SKIP() << "no usable GPU";
  ASSERT_OK(stream);
  const auto context = kernels::CudaContext::Create(stream->get()).value();
  const kernels::PinnedMemory pinned = kernels::AllocatePinned(sizeof(float)).value();
  auto* const on_host = reinterpret_cast<float*>(pinned.get());
  const kernels::Buffer buffer = context->Allocate(sizeof(float)).value();
  const TensorView value = {*TensorSpec::Make(DType::kF32, {1}), buffer.get()};
  const auto root = [&] { return Apply(*context, kernels::Function::kSqrt, 1, value, value); };
  const auto copy = [&](void* to, const void* from) {
    return kernels::CudaStatus(
        cudaMemcpyAsync(to, from, sizeof(float), cudaMemcpyDefault, stream->get()));
  };
  const auto write_late = [](void* target) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    *static_cast<float*>(target) = 81;
  };

  for (const bool together : {false, true, true}) {
    ASSERT_OK(context->Wait());
    *on_host = 0;
    ASSERT_OK(kernels::CudaStatus(cudaLaunchHostFunc(stream->get(), write_late, on_host)));
    ASSERT_OK(copy(buffer.get(), on_host));
    ASSERT_OK(together ? context->LaunchTogether(root) : root());
    ASSERT_OK(copy(on_host, buffer.get()));
    ASSERT_OK(kernels::CudaStatus(cudaStreamSynchronize(stream->get())));
    EXPECT_EQ(*on_host, 9);
  }
}

}  // namespace
}  // namespace tensord::test

#endif
