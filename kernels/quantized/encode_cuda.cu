#include "tensord/kernels/elements/map.cuh"
#include "tensord/kernels/for_each.cuh"
#include "tensord/kernels/quantized/encode.h"

namespace tensord::kernels {

TD_INSTANTIATE_MAP(ByIndex<DequantizeElement>);
TD_INSTANTIATE_FOR_EACH(EncodeScaled);
TD_INSTANTIATE_FOR_EACH(EncodeBlock);

}  // namespace tensord::kernels
