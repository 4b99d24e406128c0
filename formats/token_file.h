#pragma once

#include "tensord/formats/file.h"
#include "tensord/proto/metadata.h"

namespace tensord::formats {

// Shared by the server and its clients, which must read a token file in the same way. An error
// never shows the file's contents.
inline absl::StatusOr<std::string> ReadTokenFile(const std::string& path) {
  TD_ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  return InContext(Quoted(path), CheckedToken(PlainText(file)));
}

}  // namespace tensord::formats
