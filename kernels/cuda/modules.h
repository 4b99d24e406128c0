#pragma once

#include <vector>

namespace tensord::kernels {

// One kernel of each CUDA module that is linked into the program, by which the driver can find the
// module's other kernels. launch.cuh adds them before main() starts.
inline std::vector<const void*>& KernelOfEachModule() {
  static auto* const kernels = new std::vector<const void*>;
  return *kernels;
}

}  // namespace tensord::kernels
