#include "tensord/kernels/nms/box_scanner.h"
#include "tensord/kernels/suppress/scan.cuh"

namespace tensord::kernels {

TD_INSTANTIATE_SCANNER(BoxScanner);

}  // namespace tensord::kernels
