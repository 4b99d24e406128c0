// Builds the structures through which kernels read a call's tensors.
#pragma once

#include "tensord/kernels/detect/described_head.h"
#include "tensord/kernels/detect/detect.h"

namespace tensord::kernels {

// Checks the types of all inputs. Returns how to dequantise each, as DetectPlan holds that.
absl::StatusOr<std::vector<Dequantization>> CheckTypes(const DetectInputs& inputs,
                                                       const std::vector<Dequantization>& given);

Size ProtoSize(const TensorSpec& protos, Layout layout);

DescribedHead DescribeTensors(const DetectPlan& plan, const DetectInputs& inputs);
// An item is a pixel, and a value is a prototype.
Field ProtoField(const DetectPlan& plan, const DetectInputs& inputs);

}  // namespace tensord::kernels
