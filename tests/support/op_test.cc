#include "tensord/tests/support/op_test.h"

#include <cmath>
#include <cstdlib>

#include "tensord/proto/op_text.h"
#include "tensord/server/state/transfer.h"
#include "tensord/tests/support/guarded_lane.h"

namespace tensord::test {
namespace {

using engine::Device;

const absl::StatusOr<std::unique_ptr<Device>>& RealDevice(const std::string& backend) {
  static auto* const opened = new std::map<std::string, absl::StatusOr<std::unique_ptr<Device>>>;
  if (!opened->contains(backend)) opened->emplace(backend, engine::OpenDevice(backend));
  return opened->at(backend);
}

}  // namespace

void OpTest::SetUp() {
  const auto& real = RealDevice(GetParam());
  if (absl::IsUnavailable(real.status()) && std::getenv("TENSORD_REQUIRE_GPU") == nullptr) {
    GTEST_SKIP() << real.status();
  }
  ASSERT_OK(real);
  static const engine::Interrupt kNever;
  inner_lane_ = (*real)->lanes().Acquire(kNever).value();
  device_ = std::make_unique<Device>("guarded", (*real)->budget().limit());
  device_->lanes().Add(std::make_unique<GuardedLane>(device_->budget(), *inner_lane_));
}

void OpTest::TearDown() {
  if (device_ == nullptr) return;
  EXPECT_EQ(device_->budget().used(), 0);
}

absl::StatusOr<Tensors> OpTest::Run(const std::string& op, const std::string& attributes,
                                    const Tensors& inputs, const engine::Interrupt& interrupt) {
  auto holder = Parse<v1::Op>(absl::StrCat(op, " {", attributes, "}"));
  google::protobuf::Message& message =
      *v1::Op::GetReflection()->MutableMessage(&holder, v1::Op::descriptor()->FindFieldByName(op));
  for (const auto& [name, tensor] : inputs) {
    auto& operand = NextMessage(message.GetDescriptor()->FindFieldByName(name), message);
    *dynamic_cast<v1::Operand&>(operand).mutable_tensor() = ToProto(tensor);
  }
  server::Store store;
  const engine::Step step = {.op = &message, .all = engine::Destination{.store = true}};
  TD_ASSIGN_OR_RETURN(const auto outcome, Execute(*device_, store, {&step, 1}, interrupt));
  Tensors outputs;
  for (const auto& [name, spec] : outcome.stored) {
    HostTensor& output = outputs[name] = Zeros(spec.dtype(), spec.shape());
    TD_RETURN_IF_ERROR(
        server::ReadStored(*device_, *store.Find(name).value(), 0, output.bytes, {}));
  }
  return outputs;
}

testing::AssertionResult Matches(const HostTensor& actual, const HostTensor& expected,
                                 double tolerance) {
  const TensorSpec& spec = expected.spec;
  if (actual.spec != spec) {
    return testing::AssertionFailure()
           << "expected " << spec.ToString() << ", got " << actual.spec.ToString();
  }
  for (int64_t i = 0; i < spec.elements(); ++i) {
    const double got = NumberAt(actual.bytes.data(), spec.dtype(), i);
    const double wanted = NumberAt(expected.bytes.data(), spec.dtype(), i);
    if (got == wanted || std::abs(got - wanted) <= tolerance ||
        (std::isnan(got) && std::isnan(wanted))) {
      continue;
    }
    Shape at(spec.rank());
    for (int64_t axis = spec.rank() - 1, rest = i; axis >= 0; rest /= spec.shape()[axis--]) {
      at[axis] = rest % spec.shape()[axis];
    }
    return testing::AssertionFailure()
           << "at " << ShapeText(at) << ": expected " << wanted << ", got " << got;
  }
  return testing::AssertionSuccess();
}

}  // namespace tensord::test
