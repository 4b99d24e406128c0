// Computes a dense tensor a vector at a time, on either back end. The storage types are chosen at
// run time, so a function object costs one kernel per compute type. It looks like this:
//
//   struct Twice {
//     using Compute = float;
//     static constexpr int kInputs = 1;  // Up to 3.
//     TD_PORTABLE Vec4<float> operator()(int64_t first, const Vec4<float>* inputs) const;
//   };
//
// It may also have `template <typename T> static constexpr bool kWrites`, which is true for the
// storage types that its output can have. That makes its kernel smaller and quicker to compile.
//
// `first` is the flat index of the first element. In a partial last vector, the inputs repeat
// their last element. Tensors are aligned as Context::Allocate aligns them.
#pragma once

#include "tensord/kernels/elements/arithmetic.h"
#include "tensord/kernels/elements/source.h"
#include "tensord/kernels/for_each.h"

namespace tensord::kernels {

template <typename C>
struct MapPlan {
  struct Input {
    Elements elements;  // Null for a number.
    C number;
    bool dense;
  };

  Walk walk;
  Input inputs[Walk::kMaxTensors];
  Elements out;  // Null to discard the results.
};

template <typename C>
MapPlan<C> PlanMap(const TensorView& out, const Sources& sources);

// For the CPU: fills `to`, and then the rest of its last vector.
template <typename C>
void LoadMapInput(const MapPlan<C>& plan, int input, int64_t first, int64_t count, C* to);

// Defined in map.cuh. A family's .cu file instantiates it for its own function objects.
template <typename F>
absl::Status MapCuda(Context& context, const MapPlan<typename F::Compute>& plan, const F& function,
                     int64_t cost = 1);

// `cost` is that of one element.
template <typename F>
absl::Status Map(Context& context, const TensorView& out, const Sources& sources, const F& function,
                 int64_t cost = 1) {
  using C = typename F::Compute;
  const int64_t count = out.spec.elements();
  if (count == 0) return absl::OkStatus();
  const MapPlan<C> plan = PlanMap<C>(out, sources);
  if constexpr (kCudaBuilt) {
    if (context.backend() == Backend::kCuda) return MapCuda(context, plan, function, cost);
  }
  constexpr int kVectors = 128;
  constexpr int64_t kChunk = int64_t{kVectors} * kVecSize;
  return ParallelTasks(context, CeilDiv(count, kChunk), kChunk * cost, [&](int64_t chunk) {
    const F local = function;  // No store can change it, so its fields stay in registers.
    const int64_t first = chunk * kChunk;
    const int64_t size = Min(kChunk, count - first);
    Vec4<C> vectors[Walk::kMaxTensors][kVectors];
    for (int i = 0; i < F::kInputs; ++i)
      LoadMapInput(plan, i, first, size, reinterpret_cast<C*>(vectors[i]));
    for (int64_t vector = 0; vector * kVecSize < size; ++vector) {
      Vec4<C> inputs[Walk::kMaxTensors] = {};
      for (int i = 0; i < F::kInputs; ++i) inputs[i] = vectors[i][vector];
      vectors[0][vector] = local(first + vector * kVecSize, inputs);
    }
    if (plan.out.data != nullptr)
      StoreChunk(reinterpret_cast<const C*>(vectors[0]), size, plan.out, first);
  });
}

// Adapts a function of the flat index alone: `Compute operator()(int64_t index)`.
template <typename Element>
struct ByIndex {
  using Compute = typename Element::Compute;
  static constexpr int kInputs = 0;

  TD_PORTABLE Vec4<Compute> operator()(int64_t first, const Vec4<Compute>* /*inputs*/) const {
    return MakeVec4([&](int i) { return element(Min(first + i, last)); });
  }

  Element element;
  int64_t last;
};

template <typename Element>
absl::Status Generate(Context& context, const TensorView& out, const Element& element,
                      int64_t cost = 1) {
  return Map(context, out, {}, ByIndex<Element>{element, out.spec.elements() - 1}, cost);
}

}  // namespace tensord::kernels
