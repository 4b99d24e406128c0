#include "tensord/kernels/elements/map.cuh"
#include "tensord/kernels/elementwise/functions.h"

namespace tensord::kernels {

TD_INSTANTIATE_MAP_FOR_ALL(ArithmeticFunction);
TD_INSTANTIATE_MAP(ArithmeticFunction<int32_t>);
TD_INSTANTIATE_MAP_FOR_ALL(PowerFunction);
TD_INSTANTIATE_MAP_FOR_ALL(UnaryFunction);

}  // namespace tensord::kernels
