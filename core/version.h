#pragma once

namespace tensord {

extern const char* const kVersion;

}  // namespace tensord
