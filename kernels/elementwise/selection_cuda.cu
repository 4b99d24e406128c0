#include "tensord/kernels/elements/map.cuh"
#include "tensord/kernels/elementwise/functions.h"

namespace tensord::kernels {

TD_INSTANTIATE_MAP_FOR_ALL(SaturateFunction);
TD_INSTANTIATE_MAP_FOR_ALL(CompareFunction);
TD_INSTANTIATE_MAP_FOR_ALL(ChooseFunction);
TD_INSTANTIATE_MAP_FOR_FLOATS(AllCloseFunction);
TD_INSTANTIATE_MAP_FOR_FLOATS(AllFiniteFunction);

}  // namespace tensord::kernels
