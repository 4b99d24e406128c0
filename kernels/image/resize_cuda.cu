#include "tensord/kernels/for_each.cuh"
#include "tensord/kernels/image/resized_pixel.h"

namespace tensord::kernels {

TD_INSTANTIATE_FOR_EACH(ResizedPixel<uint8_t>);
TD_INSTANTIATE_FOR_EACH(ResizedPixel<uint16_t>);
TD_INSTANTIATE_FOR_EACH(ResizedPixel<uint32_t>);

}  // namespace tensord::kernels
