// Times programs through the executor, without gRPC, for bench/compare.py.
//
//   op_timer DEVICE THREADS
//
// Each line of standard input is a JSON job: {"inputs": {NAME: PATH}, "program": a RunRequest as
// text, "seconds": S, "output_folder": PATH}. The inputs are stored, the program is run for about
// that long, and its last outputs are saved as NAME.npy. The answer is a line of JSON too.
#include <algorithm>
#include <iostream>

#include <google/protobuf/text_format.h>
#include <nlohmann/json.hpp>
#include <tbb/global_control.h>

#include "tensord/core/heap.h"
#include "tensord/formats/npy.h"
#include "tensord/server/runtime/executor.h"
#include "tensord/server/runtime/transfer.h"

namespace tensord::server {
namespace {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::json;

absl::Status StoreInputs(Device& device, Store& store, const Json& inputs) {
  for (const auto& input : inputs.items()) {
    TD_ASSIGN_OR_RETURN(const HostTensor tensor, formats::ReadNpy(input.value()));
    TD_ASSIGN_OR_RETURN(Upload upload, Upload::Start(device, tensor.spec, {}));
    TD_RETURN_IF_ERROR(upload.Append(tensor.bytes));
    TD_ASSIGN_OR_RETURN(const TensorRef stored, std::move(upload).Finish());
    store.Publish({{input.key(), stored}});
  }
  return absl::OkStatus();
}

absl::Status SaveOutputs(Device& device, Store& store, Outcome outcome, const std::string& folder) {
  for (const auto& [name, spec] : outcome.stored) {
    HostTensor tensor = {spec, std::string(spec.bytes(), '\0')};
    TD_ASSIGN_OR_RETURN(const TensorRef stored, store.Find(name));
    TD_RETURN_IF_ERROR(ReadStored(device, *stored, 0, tensor.bytes, {}));
    outcome.fetched.push_back({name, std::move(tensor)});
  }
  for (const auto& [name, tensor] : outcome.fetched) {
    TD_RETURN_IF_ERROR(formats::WriteNpy(absl::StrCat(folder, "/", name, ".npy"), tensor));
  }
  return absl::OkStatus();
}

absl::StatusOr<Json> RunJob(Device& device, const Json& job) {
  Store store;
  TD_RETURN_IF_ERROR(StoreInputs(device, store, job["inputs"]));
  v1::RunRequest request;
  if (!google::protobuf::TextFormat::ParseFromString(job["program"], &request)) {
    return Invalid("program: expected a RunRequest as text");
  }
  TD_ASSIGN_OR_RETURN(const std::vector<Step> steps, StepsOf(request));

  device.budget().ResetPeak();
  TD_ASSIGN_OR_RETURN(Outcome outcome, Execute(device, store, steps));
  const int64_t scratch_bytes = device.budget().peak() - device.budget().used();

  std::vector<double> micros;
  const auto end = Clock::now() + std::chrono::duration<double>(job["seconds"].get<double>());
  do {
    const auto start = Clock::now();
    TD_ASSIGN_OR_RETURN(outcome, Execute(device, store, steps));
    micros.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  } while (Clock::now() < end || (micros.size() < 5 && job["seconds"] > 0));
  std::sort(micros.begin(), micros.end());
  TD_RETURN_IF_ERROR(SaveOutputs(device, store, std::move(outcome), job["output_folder"]));
  return Json{{"median_us", micros[micros.size() / 2]}, {"scratch_bytes", scratch_bytes}};
}

absl::Status Serve(const std::string& choice, int threads) {
  KeepFreedHeapMemory();
  const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, threads);
  TD_ASSIGN_OR_RETURN(const auto device, OpenDevice(choice));
  for (std::string line; std::getline(std::cin, line);) {
    TD_ASSIGN_OR_RETURN(const Json answer, RunJob(*device, Json::parse(line)));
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
