#include "tensord/kernels/elements/map.cuh"
#include "tensord/kernels/elementwise/functions.h"

namespace tensord::kernels {

TD_INSTANTIATE_MAP_FOR_ALL(ArithmeticRun);
TD_INSTANTIATE_MAP(ArithmeticRun<int32_t>);
TD_INSTANTIATE_MAP_FOR_ALL(PowerRun);
TD_INSTANTIATE_MAP_FOR_ALL(FunctionRun);

}  // namespace tensord::kernels
