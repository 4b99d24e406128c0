// Unpack() and Mask, which read the detections of a response.
#pragma once

#include "tensord/proto/detections.h"  // IWYU pragma: export
