#include "tensord/core/version.h"

namespace tensord {

const char* const kVersion = TENSORD_VERSION;

}  // namespace tensord
