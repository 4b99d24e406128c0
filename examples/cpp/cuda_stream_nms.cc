// NMS on your own CUDA stream, without a server. Prints the indices of the boxes that are kept.
#include <iostream>

#include "tensord/kernels/cuda_context.h"
#include "tensord/kernels/cuda_status.h"
#include "tensord/kernels/nms/nms.h"

namespace kernels = tensord::kernels;
using tensord::DType;
using tensord::TensorSpec;

absl::Status PrintKept(cudaStream_t stream) {
  // Keep the context for later calls, since it holds the memory that they reuse.
  TD_ASSIGN_OR_RETURN(const auto context, kernels::CudaContext::Create(stream));

  // In your program, these two are a model's outputs, and are on the GPU already.
  const float corners[] = {0, 0, 9, 9, 0, 0, 9, 8, 20, 20, 29, 29};
  const float confidences[] = {0.5F, 0.9F, 0.7F};
  TD_ASSIGN_OR_RETURN(const kernels::Buffer box_memory, context->Allocate(sizeof(corners)));
  TD_ASSIGN_OR_RETURN(const kernels::Buffer score_memory, context->Allocate(sizeof(confidences)));
  TD_RETURN_IF_ERROR(context->Upload(box_memory.get(), corners, sizeof(corners)));
  TD_RETURN_IF_ERROR(context->Upload(score_memory.get(), confidences, sizeof(confidences)));

  const tensord::TensorView boxes = {*TensorSpec::Make(DType::kF32, {3, 4}), box_memory.get()};
  const tensord::TensorView scores = {*TensorSpec::Make(DType::kF32, {3}), score_memory.get()};
  const kernels::NmsInputs inputs = {.boxes = &boxes, .scores = &scores};
  TD_ASSIGN_OR_RETURN(const kernels::NmsPlan plan, kernels::PlanNms({}, inputs));

  kernels::Selection kept;
  kernels::Scratch results;
  TD_RETURN_IF_ERROR(results.Add(kept.indices, plan.rule.max_detections)
                         .Add(kept.counts, 1)
                         .Add(kept.invalid, 1)
                         .Add(kept.truncated, 1)
                         .Allocate(*context));
  TD_RETURN_IF_ERROR(kernels::Nms(*context, plan, inputs, kept));

  // Whatever is queued on the stream from here on sees the results.
  std::vector<int32_t> indices(plan.rule.max_detections);
  int32_t count = 0;
  cudaMemcpyAsync(indices.data(), kept.indices, indices.size() * sizeof(int32_t), cudaMemcpyDefault,
                  stream);
  cudaMemcpyAsync(&count, kept.counts, sizeof(count), cudaMemcpyDefault, stream);
  TD_RETURN_IF_ERROR(kernels::CudaStatus(cudaStreamSynchronize(stream)));
  for (int32_t i = 0; i < count; ++i) std::cout << indices[i] << "\n";
  return absl::OkStatus();
}

int main() {
  cudaStream_t stream = nullptr;
  absl::Status status = kernels::CudaStatus(cudaStreamCreate(&stream));
  if (status.ok()) {
    status = PrintKept(stream);
    cudaStreamDestroy(stream);
  }
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
