// Turns what the executor fetched into the responses of the named RPCs.
#pragma once

#include "tensord/engine/exec/outcome.h"
#include "tensord/v1/service.pb.h"

namespace tensord::server {

void AddResults(engine::Outcome& outcome, v1::DetectResponse& response);
void AddResults(engine::Outcome& outcome, v1::NmsResponse& response);
void AddResults(engine::Outcome& outcome, v1::DecodeBoxesResponse& response);
void AddResults(engine::Outcome& outcome, v1::SortResponse& response);
void AddResults(engine::Outcome& outcome, v1::RunResponse& response);

}  // namespace tensord::server
