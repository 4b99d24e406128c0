#pragma once

#include <span>

#include "tensord/cli/bench_load.h"

namespace tensord::cli {

// One point of a sweep.
struct BenchRun {
  std::string transport;  // Empty if the operands went as they were given.
  int batch = 1;
  LoadPlan plan;
  LoadResult result;
};

std::string BenchTable(std::span<const BenchRun> runs);
// One run is an object, and several are a list under "runs".
std::string BenchJson(std::span<const BenchRun> runs);

}  // namespace tensord::cli
