#include "tensord/cli/bench_report.h"

#include <absl/strings/str_format.h>

#include "tensord/formats/json.h"

namespace tensord::cli {
namespace {

int64_t ErrorsOf(const LoadResult& result) {
  int64_t errors = 0;
  for (const auto& [code, count] : result.errors) errors += count;
  return errors;
}

formats::Json JsonOf(const BenchRun& run) {
  const LoadResult& result = run.result;
  formats::Json by_code = formats::Json::object();
  for (const auto& [code, count] : result.errors) by_code[absl::StatusCodeToString(code)] = count;
  return {{"requests", result.requests},
          {"errors", ErrorsOf(result)},
          {"requests_per_second", result.requests_per_second},
          {"p50_us", result.p50_us},
          {"p99_us", result.p99_us},
          {"p999_us", result.p999_us},
          {"errors_by_code", by_code},
          {"error_p50_us", result.error_p50_us},
          {"unsent", result.unsent},
          {"server",
           {{"queue_us", result.queue_us},
            {"copy_us", result.copy_us},
            {"compute_us", result.compute_us},
            {"decode_us", result.decode_us},
            {"resize_us", result.resize_us},
            {"model_us", result.model_us},
            {"batched_requests", result.batched_requests}}},
          {"transport", run.transport.empty() ? formats::Json() : formats::Json(run.transport)},
          {"batch", run.batch},
          {"concurrency", run.plan.callers},
          {"rate", run.plan.per_second ? formats::Json(*run.plan.per_second) : formats::Json()}};
}

}  // namespace

std::string BenchTable(std::span<const BenchRun> runs) {
  std::string table =
      absl::StrFormat("%-9s %5s %7s %7s %8s %6s %10s %9s %9s %9s %9s %8s %10s %7s\n", "transport",
                      "batch", "callers", "rate", "requests", "errors", "per second", "p50 us",
                      "p99 us", "p99.9 us", "queue us", "copy us", "compute us", "batched");
  for (const auto& [transport, batch, plan, result] : runs) {
    absl::StrAppendFormat(
        &table, "%-9s %5d %7d %7s %8d %6d %10.1f %9.1f %9.1f %9.1f %9.1f %8.1f %10.1f %7.1f",
        transport.empty() ? "-" : transport, batch, plan.callers,
        plan.per_second ? absl::StrCat(*plan.per_second) : "-", result.requests, ErrorsOf(result),
        result.requests_per_second, result.p50_us, result.p99_us, result.p999_us, result.queue_us,
        result.copy_us, result.compute_us, result.batched_requests);
    for (const auto& [code, count] : result.errors) {
      absl::StrAppend(&table, "  ", count, " ", absl::StatusCodeToString(code));
    }
    if (result.unsent > 0) absl::StrAppend(&table, "  ", result.unsent, " due but not sent");
    table += '\n';
  }
  return table;
}

std::string BenchJson(std::span<const BenchRun> runs) {
  formats::Json list = formats::Json::array();
  for (const BenchRun& run : runs) list.push_back(JsonOf(run));
  return (runs.size() == 1 ? list[0] : formats::Json{{"runs", list}}).dump() + "\n";
}

}  // namespace tensord::cli
