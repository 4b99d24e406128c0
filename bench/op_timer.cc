// Times programs through the executor, without gRPC, for bench/compare.py.
//
//   op_timer DEVICE THREADS
//
// Each line of standard input is a JSON job, and is answered with a line of JSON. Programs are
// RunRequests as text.
//
//   inputs         {NAME: PATH}, stored first
//   setup          programs that run once
//   programs       programs that run in turn, and are timed
//   seconds        for about this long
//   graphs         false launches every kernel by itself
//   replay         false keeps several steps from being replayed as one graph
//   report         programs that run once after that
//   output_folder  gets NAME.npy for each output of the last program that ran
#include <algorithm>
#include <iostream>

#include <google/protobuf/text_format.h>
#include <nlohmann/json.hpp>
#include <tbb/global_control.h>

#include "tensord/core/process.h"
#include "tensord/formats/npy.h"
#include "tensord/server/state/registry.h"
#include "tensord/server/state/stored_programs.h"
#include "tensord/server/state/transfer.h"

namespace tensord::server {
namespace {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::json;

class Job {
 public:
  explicit Job(engine::Device& device) : device_(device), registry_(device) {}

  absl::StatusOr<Json> Run(const Json& job) {
    TD_RETURN_IF_ERROR(StoreInputs(job["inputs"]));
    TD_RETURN_IF_ERROR(RunOnce(job["setup"]).status());
    device_.budget().ResetPeak();
    TD_ASSIGN_OR_RETURN(const std::vector<engine::Invocation> calls, RunOnce(job["programs"]));
    const int64_t scratch_bytes = device_.budget().peak() - device_.budget().used();

    std::vector<double> micros;
    const auto end = Clock::now() + std::chrono::duration<double>(job["seconds"].get<double>());
    do {
      const auto start = Clock::now();
      TD_RETURN_IF_ERROR(RunCall(calls[micros.size() % calls.size()]));
      micros.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    } while (Clock::now() < end || (micros.size() < 5 && job["seconds"] > 0));
    std::sort(micros.begin(), micros.end());
    const int replayed_steps = outcome_.replayed_steps;

    TD_RETURN_IF_ERROR(RunOnce(job["report"]).status());
    TD_RETURN_IF_ERROR(SaveOutputs(job["output_folder"]));
    return Json{{"median_us", micros[micros.size() / 2]},
                {"scratch_bytes", scratch_bytes},
                {"replayed_steps", replayed_steps}};
  }

 private:
  absl::Status StoreInputs(const Json& inputs) {
    for (const auto& input : inputs.items()) {
      TD_ASSIGN_OR_RETURN(const HostTensor tensor, formats::ReadNpy(input.value()));
      TD_ASSIGN_OR_RETURN(Upload upload, Upload::Start(device_, tensor.spec, {}));
      TD_RETURN_IF_ERROR(upload.Append(tensor.bytes));
      TD_ASSIGN_OR_RETURN(const engine::TensorRef stored, std::move(upload).Finish());
      TD_RETURN_IF_ERROR(store_.Publish({{input.key(), stored}}).status());
    }
    return absl::OkStatus();
  }

  absl::Status RunCall(const engine::Invocation& call) {
    TD_ASSIGN_OR_RETURN(outcome_, Execute(device_, store_, call.steps, {}, call.scope));
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<engine::Invocation>> RunOnce(const Json& programs) {
    std::vector<engine::Invocation> calls;
    for (const Json& text : programs) {
      if (!google::protobuf::TextFormat::ParseFromString(text, &requests_.emplace_back())) {
        return Invalid("expected a RunRequest as text");
      }
      TD_ASSIGN_OR_RETURN(calls.emplace_back(), registry_.Prepare(requests_.back()));
      TD_RETURN_IF_ERROR(RunCall(calls.back()));
    }
    return calls;
  }

  absl::Status SaveOutputs(const std::string& folder) {
    for (const auto& [name, spec] : outcome_.stored) {
      HostTensor tensor = {spec, std::string(spec.bytes(), '\0')};
      TD_ASSIGN_OR_RETURN(const engine::TensorRef stored, store_.Find(name));
      TD_RETURN_IF_ERROR(ReadStored(device_, *stored, 0, tensor.bytes, {}));
      outcome_.fetched.push_back({name, std::move(tensor)});
    }
    for (const auto& [name, tensor] : outcome_.fetched) {
      TD_RETURN_IF_ERROR(formats::WriteNpy(absl::StrCat(folder, "/", name, ".npy"), tensor));
    }
    return absl::OkStatus();
  }

  engine::Device& device_;
  Store store_;
  Registry registry_;
  std::list<v1::RunRequest> requests_;
  engine::Outcome outcome_;
};

absl::Status Serve(const std::string& choice, int threads) {
  TuneProcess();
  const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, threads);
  std::map<std::pair<bool, bool>, std::unique_ptr<engine::Device>> devices;
  for (std::string line; std::getline(std::cin, line);) {
    const Json job = Json::parse(line);
    const engine::DeviceOptions options = {.graphs = job.value("graphs", true),
                                           .replay = job.value("replay", true)};
    std::unique_ptr<engine::Device>& device = devices[{options.graphs, options.replay}];
    if (device == nullptr) {
      TD_ASSIGN_OR_RETURN(device, engine::OpenDevice(choice, options));
    }
    TD_ASSIGN_OR_RETURN(const Json answer, Job(*device).Run(job));
    std::cout << answer << std::endl;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace tensord::server

int main(int argc, char** argv) {
  const absl::Status status = argc == 3 ? tensord::server::Serve(argv[1], std::stoi(argv[2]))
                                        : tensord::Invalid("usage: op_timer DEVICE THREADS");
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
