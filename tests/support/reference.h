// Suppression written the plain, quadratic way.
#pragma once

#include <array>
#include <optional>

#include "tensord/tests/support/op_test.h"
#include "tensord/v1/ops.pb.h"

namespace tensord::test {

struct Candidate {
  std::array<float, 4> box{};  // Corners; or cx, cy, w, h if there is an angle.
  float score = 0;
  int32_t class_id = 0;
  int32_t index = 0;
  std::optional<float> angle;
};

struct Survivors {
  std::vector<Candidate> kept;
  int32_t invalid = 0;
  bool truncated = false;
};

// Uses the attributes of `rules`, not its operands. It drops and counts invalid candidates.
Survivors ReferenceSuppress(std::vector<Candidate> candidates, const v1::NmsOp& rules);

// Checks every output of nms or detect, padding included. Boxes may be off by `tolerance`.
void ExpectSurvivors(const Tensors& outputs, const std::vector<Survivors>& images,
                     double tolerance = 0);

}  // namespace tensord::test
