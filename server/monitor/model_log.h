#pragma once

#include <absl/strings/str_join.h>

#include "tensord/server/models/model_table.h"
#include "tensord/server/monitor/log.h"

namespace tensord::server {

// Says how the last loading of each model went.
inline void LogModels(const ModelTable& models) {
  constexpr int kMostNodesNamed = 8;
  for (const v1::ModelInfo& info : models.List()) {
    const std::string model = absl::StrCat("the model ", Quoted(info.name()));
    const std::vector<LogField> fields = {{"model", info.name()}};
    if (!info.error().empty()) {
      const char* result = info.runtime().empty() ? " is not served: " : " keeps its old version: ";
      Log(Severity::kError, absl::StrCat(model, result, info.error()), fields);
      continue;
    }
    Log(Severity::kInfo,
        absl::StrCat(model, " is ready on ", info.runtime(), ", with ",
                     BytesText(info.memory_bytes())),
        fields);
    if (const auto& nodes = info.cpu_nodes(); !nodes.empty()) {
      Log(Severity::kWarning,
          absl::StrCat(
              model, " runs ", nodes.size(), " of its nodes on the CPU, among them ",
              absl::StrJoin(nodes.begin(), nodes.begin() + std::min(nodes.size(), kMostNodesNamed),
                            ", ")),
          fields);
    }
  }
}

}  // namespace tensord::server
