// Long work on the CPU looks at its interrupt often, wherever the length comes from.
#include <atomic>
#include <random>

#include "tensord/tests/support/op_test.h"

namespace tensord::test {
namespace {

class InterruptTest : public OpTest {
 protected:
  // The op must look at least this many times, and stop when it is told to.
  void ExpectLooks(int times, const std::string& op, const std::string& attributes,
                   const Tensors& inputs) {
    std::atomic<int> looks = 0;
    const auto interrupt = [&] {
      return ++looks >= times ? absl::CancelledError("enough") : absl::OkStatus();
    };
    EXPECT_TRUE(
        Fails(Run(op, attributes, inputs, interrupt), absl::StatusCode::kCancelled, "enough"))
        << op;
  }

  static HostTensor Uniform(const Shape& shape) {
    HostTensor tensor = Zeros(DType::kF32, shape);
    std::minstd_rand random;
    auto* values = reinterpret_cast<float*>(tensor.bytes.data());
    for (int64_t i = 0; i < tensor.spec.elements(); ++i)
      values[i] = static_cast<float>(random()) * 0x1p-31F;
    return tensor;
  }
};

TEST_P(InterruptTest, OneLongRowOfASort) {
  ExpectLooks(16, "sort", "", {{"input", Uniform({5'000'000})}});
  ExpectLooks(8, "top_k", "k: 1", {{"input", Zeros(DType::kU8, {20'000'000})}});
}

TEST_P(InterruptTest, FewOutputsThatEachTakeLong) {
  const HostTensor deep = Zeros(DType::kF32, {512, 16384});
  ExpectLooks(12, "matmul", "transpose_b: true", {{"a", deep}, {"b", deep}});
  ExpectLooks(100, "linear_transform", "", {{"images", deep}, {"matrix", deep}});
}

TEST_P(InterruptTest, TheScanAndTheIndexOfManyBoxes) {
  ExpectLooks(16, "nms", "suppression: SUPPRESSION_NONE",
              {{"boxes", Uniform({1'000'000, 4})}, {"scores", Uniform({1'000'000})}});
  ExpectLooks(8, "detect", "head: HEAD_YOLOV8",
              {{"predictions", Zeros(DType::kF16, {1, 5000, 8000})}});
}

INSTANTIATE_TEST_SUITE_P(, InterruptTest, testing::Values("cpu"));

}  // namespace
}  // namespace tensord::test
