#include "tensord/kernels/detect/extras.h"
#include "tensord/kernels/for_each.cuh"

namespace tensord::kernels {

TD_INSTANTIATE_FOR_EACH(LocateInTiles);
TD_INSTANTIATE_FOR_EACH(GatherKeypoints<CodedKeypoints>);
TD_INSTANTIATE_FOR_EACH(GatherKeypoints<PlainKeypoints>);
TD_INSTANTIATE_FOR_EACH(GatherMaskParts);
TD_INSTANTIATE_FOR_EACH(AssembleMasks);

}  // namespace tensord::kernels
