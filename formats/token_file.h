#pragma once

#include "tensord/formats/file.h"
#include "tensord/proto/metadata.h"

namespace tensord::formats {

// The server and its clients must read one file alike. An error does not show its contents.
inline absl::StatusOr<std::string> ReadTokenFile(const std::string& path) {
  TD_ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  return InContext(Quoted(path), CheckedToken(PlainText(file)));
}

}  // namespace tensord::formats
