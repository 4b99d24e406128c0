#include "tensord/kernels/create/functions.h"
#include "tensord/kernels/elements/map.cuh"
#include "tensord/kernels/for_each.cuh"

namespace tensord::kernels {

TD_INSTANTIATE_MAP(ByIndex<LinearElement<double>>);
TD_INSTANTIATE_MAP(ByIndex<LinearElement<int64_t>>);
TD_INSTANTIATE_MAP_FOR_FLOATS(RandomFunction);
TD_INSTANTIATE_MAP(ByIndex<SequenceElement>);
TD_INSTANTIATE_FOR_EACH(CheckLength);

}  // namespace tensord::kernels
