#pragma once

#include <map>

#include "tensord/server/state/stored_programs.h"
#include "tensord/tests/support/tensors.h"

namespace tensord::test {

using Tensors = std::map<std::string, HostTensor>;

// Runs ops through the executor on one back end, or skips if that is absent. Every allocation is
// poisoned, and has guard bytes that are checked when it is freed.
class OpTest : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override;
  void TearDown() override;

  // `attributes` is the op's message as text, and `inputs` are its operands by field name. Returns
  // all the outputs, with their padding.
  absl::StatusOr<Tensors> Run(const std::string& op, const std::string& attributes,
                              const Tensors& inputs, const engine::Interrupt& interrupt = {});

  // For a kernel that no op runs by itself.
  engine::LanePool& lanes() { return device_->lanes(); }
  bool on_gpu() const { return std::string(GetParam()) == "cuda"; }

 private:
  engine::Lease inner_lane_{nullptr, {}};
  std::unique_ptr<engine::Device> device_;
};

#define TD_ON_EVERY_BACKEND(Suite)                                  \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values("cpu", "cuda"), \
                           [](const auto& backend) { return backend.param; })

// Fails with the coordinates of the first element that is further off than `tolerance`.
testing::AssertionResult Matches(const HostTensor& actual, const HostTensor& expected,
                                 double tolerance = 0);

}  // namespace tensord::test
