// Turns what the executor fetched into the responses of the named RPCs.
#pragma once

#include "tensord/engine/exec/outcome.h"
#include "tensord/engine/exec/program.h"
#include "tensord/v1/service.pb.h"

namespace tensord::server {

// The number of images in the results of detect or nms that a program fetches.
int64_t ImagesOf(const engine::Program& program);
// Charges the request for the memory that those results will take, as one message per image.
absl::Status HoldImages(engine::Program& program);

v1::Timings TimingsOf(const engine::Outcome& outcome);

// With `allow_raw`, a long result gets its rows as RawRows, which are moved out of `outcome`.
void AddResults(engine::Outcome& outcome, v1::DetectResponse& response, bool allow_raw = false);
void AddResults(engine::Outcome& outcome, v1::NmsResponse& response, bool allow_raw = false);
void AddResults(engine::Outcome& outcome, v1::DecodeBoxesResponse& response);
void AddResults(engine::Outcome& outcome, v1::SortResponse& response);
void AddResults(engine::Outcome& outcome, v1::RunResponse& response);

}  // namespace tensord::server
