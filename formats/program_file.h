// Programs in protobuf's text format.
#pragma once

#include <map>

#include "tensord/core/status.h"
#include "tensord/formats/read_options.h"
#include "tensord/v1/program.pb.h"

namespace tensord::formats {

// Whether it ends in .txtpb, .textproto or .pbtxt.
bool NamesProgramFile(const std::string& path);

// Also reads the constants' files, which lie in the program's folder or below it.
absl::StatusOr<v1::Program> ReadProgramFile(const std::string& path,
                                            const ReadOptions& options = {});

// The program files directly in a folder, by their names less the extension. Hidden ones are left
// out.
absl::StatusOr<std::map<std::string, v1::Program>> ReadProgramFolder(
    const std::string& folder, const ReadOptions& options = {});

}  // namespace tensord::formats
