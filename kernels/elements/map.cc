#include "tensord/kernels/elements/map.h"

#include <algorithm>

namespace tensord::kernels {

template <typename C>
MapPlan<C> PlanMap(const TensorView& out, const Sources& sources) {
  const Shape& shape = out.spec.shape();
  const auto strides = [&](int i) {
    return sources[i].is_number() ? Shape(shape.size(), 0) : sources[i].strides;
  };
  MapPlan<C> plan = {.walk = Walk(shape, {strides(0), strides(1), strides(2)}),
                     .out = ElementsOf(out)};
  for (int i = 0; i < Walk::kMaxTensors; ++i) {
    const auto address = reinterpret_cast<uintptr_t>(sources[i].elements.data);
    bool dense = address != 0 && address % 16 == 0;
    int64_t expected = 1;
    for (int axis = 0; axis < plan.walk.rank; expected *= plan.walk.dims[axis++].value()) {
      dense = dense && plan.walk.strides[i][axis] == expected;
    }
    plan.inputs[i] = {sources[i].elements, sources[i].number.as<C>(), dense};
  }
  return plan;
}

template <typename C>
void LoadMapInput(const MapPlan<C>& plan, int input, int64_t first, int64_t count, C* to) {
  const auto& [elements, number, dense] = plan.inputs[input];
  if (elements.data == nullptr) {
    std::fill_n(to, count, number);
  } else if (dense) {
    LoadChunk(elements, first, 1, count, to);
  } else {
    for (int64_t done = 0; done < count;) {
      const int64_t size = Min(plan.walk.RestOfLine(first + done), count - done);
      LoadChunk(elements, plan.walk.Offset(input, first + done), plan.walk.strides[input][0], size,
                to + done);
      done += size;
    }
  }
  std::fill(to + count, to + RoundUp(count, kVecSize), to[count - 1]);
}

template MapPlan<float> PlanMap(const TensorView&, const Sources&);
template MapPlan<double> PlanMap(const TensorView&, const Sources&);
template MapPlan<int32_t> PlanMap(const TensorView&, const Sources&);
template MapPlan<int64_t> PlanMap(const TensorView&, const Sources&);
template void LoadMapInput(const MapPlan<float>&, int, int64_t, int64_t, float*);
template void LoadMapInput(const MapPlan<double>&, int, int64_t, int64_t, double*);
template void LoadMapInput(const MapPlan<int32_t>&, int, int64_t, int64_t, int32_t*);
template void LoadMapInput(const MapPlan<int64_t>&, int, int64_t, int64_t, int64_t*);

}  // namespace tensord::kernels
