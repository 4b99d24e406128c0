#include "tensord/kernels/boxes/box_ops.h"
#include "tensord/kernels/for_each.cuh"

namespace tensord::kernels {

TD_INSTANTIATE_FOR_EACH(DecodeBoxes);
TD_INSTANTIATE_FOR_EACH(TransformBoxes);
TD_INSTANTIATE_FOR_EACH(GridAnchors);
TD_INSTANTIATE_FOR_EACH(PairwiseOverlap);

}  // namespace tensord::kernels
