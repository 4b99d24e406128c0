// NMS on the CPU, without a server. Prints the indices of the boxes that are kept.
#include <iostream>

#include "tensord/kernels/cpu_context.h"
#include "tensord/kernels/nms/nms.h"

namespace kernels = tensord::kernels;
using tensord::DType;
using tensord::TensorSpec;

absl::Status PrintKept() {
  float corners[] = {0, 0, 9, 9, 0, 0, 9, 8, 20, 20, 29, 29};
  float confidences[] = {0.5F, 0.9F, 0.7F};
  const tensord::TensorView boxes = {*TensorSpec::Make(DType::kF32, {3, 4}), corners};
  const tensord::TensorView scores = {*TensorSpec::Make(DType::kF32, {3}), confidences};
  const kernels::NmsInputs inputs = {.boxes = &boxes, .scores = &scores};
  TD_ASSIGN_OR_RETURN(const kernels::NmsPlan plan, kernels::PlanNms({}, inputs));

  std::vector<int32_t> indices(plan.rule.max_detections);
  int32_t count = 0;
  int32_t invalid = 0;
  uint8_t truncated = 0;
  kernels::CpuContext context;
  TD_RETURN_IF_ERROR(kernels::Nms(
      context, plan, inputs,
      {.indices = indices.data(), .counts = &count, .invalid = &invalid, .truncated = &truncated}));
  for (int32_t i = 0; i < count; ++i) std::cout << indices[i] << "\n";
  return absl::OkStatus();
}

int main() {
  const absl::Status status = PrintKept();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
