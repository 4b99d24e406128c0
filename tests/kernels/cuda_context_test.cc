// The public CudaContext, on a stream of the test's own.
#include "tensord/kernels/cuda_context.h"

#if TENSORD_WITH_CUDA

#include <thread>

#include "tensord/kernels/cuda/handles.h"
#include "tensord/kernels/elementwise/elementwise.h"
#include "tensord/tests/support/tensors.h"

namespace tensord::test {
namespace {

class CudaContextTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!stream.ok() && std::getenv("TENSORD_REQUIRE_GPU") == nullptr)
      GTEST_SKIP() << "no usable GPU";
    ASSERT_OK(stream);
    context = kernels::CudaContext::Create(stream->get()).value();
  }

  const absl::StatusOr<kernels::CudaStream> stream = kernels::MakeStream();
  std::unique_ptr<kernels::CudaContext> context;
};

TEST_F(CudaContextTest, ItsKernelsAreInOrderWithTheCallersWork) {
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

// The largest copy takes longer than Wait() polls.
TEST_F(CudaContextTest, PollingEndsOnlyOnceACopyHasReachedTheHost) {
  context = kernels::CudaContext::Create(stream->get(), {.poll = true}).value();
  for (const int64_t count : {1, 1 << 10, 1 << 18, 1 << 23}) {
    const TensorSpec spec = *TensorSpec::Make(DType::kI32, {count});
    const kernels::Buffer buffer = context->Allocate(spec.bytes()).value();
    const kernels::PinnedMemory pinned = kernels::AllocatePinned(spec.bytes()).value();
    const auto* const on_host = reinterpret_cast<const int32_t*>(pinned.get());
    for (int round = 1; round <= 50; ++round) {
      ASSERT_OK(kernels::Cast(*context, kernels::Scalar(round), {spec, buffer.get()}));
      ASSERT_OK(kernels::CudaStatus(cudaMemcpyAsync(pinned.get(), buffer.get(), spec.bytes(),
                                                    cudaMemcpyDefault, context->stream())));
      ASSERT_OK(context->Wait());
      ASSERT_EQ(on_host[count - 1], round) << count;
    }
  }
}

// Short cycles find a graph that has their arguments, and long ones update the oldest graph.
TEST_F(CudaContextTest, CallsThatTakeTurnsEachWriteTheirOwnOutput) {
  constexpr int kMostOutputs = 12;
  const TensorSpec spec = *TensorSpec::Make(DType::kI32, {1});
  const kernels::PinnedMemory pinned =
      kernels::AllocatePinned(kMostOutputs * kernels::Context::kAlignment).value();
  const auto output = [&](int index) {
    return reinterpret_cast<int32_t*>(pinned.get() + index * kernels::Context::kAlignment);
  };
  ASSERT_OK(context->Wait());
  for (int outputs = 1; outputs <= kMostOutputs; ++outputs) {
    for (int call = 0; call < 3 * outputs; ++call) {
      const int own = call % outputs;
      for (int index = 0; index < outputs; ++index) *output(index) = -1;
      ASSERT_OK(context->LaunchTogether([&] {
        return kernels::Cast(*context, kernels::Scalar(own), {spec, output(own)});
      }));
      ASSERT_OK(context->Wait());
      for (int index = 0; index < outputs; ++index)
        ASSERT_EQ(*output(index), index == own ? own : -1) << call << " of " << outputs;
    }
  }
}

}  // namespace
}  // namespace tensord::test

#endif
