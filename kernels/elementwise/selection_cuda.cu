#include "tensord/kernels/elements/map.cuh"
#include "tensord/kernels/elementwise/functions.h"

namespace tensord::kernels {

TD_INSTANTIATE_MAP_FOR_ALL(SaturateRun);
TD_INSTANTIATE_MAP_FOR_ALL(CompareRun);
TD_INSTANTIATE_MAP_FOR_ALL(ChooseRun);
TD_INSTANTIATE_MAP_FOR_FLOATS(AllCloseRun);
TD_INSTANTIATE_MAP_FOR_FLOATS(AllFiniteRun);

}  // namespace tensord::kernels
