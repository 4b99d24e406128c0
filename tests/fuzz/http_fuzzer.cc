// Gives each input to the HTTP routes. It is a line "VERB PATH[?NAME=VALUE...]", lines "name:value"
// of headers, an empty line, and the body. The library that parses HTTP itself is not part of it.
#include <iostream>

#include <absl/strings/str_split.h>
#include <tbb/global_control.h>

#include "tensord/server/api/inference/service.h"
#include "tensord/server/api/service.h"
#include "tensord/server/http/exchange.h"

namespace tensord::server {
namespace {

constexpr int64_t kMemoryLimit = 8 << 20;

void Require(bool holds, const std::string& otherwise) {
  if (holds) return;
  std::cerr << otherwise << "\n";
  std::abort();
}

HttpRequest RequestOf(const std::string& head) {
  const std::vector<std::string> lines = absl::StrSplit(head, '\n');
  const std::vector<std::string> target = absl::StrSplit(lines[0], '?');
  HttpRequest request;
  std::tie(request.verb, request.path) =
      std::pair<std::string, std::string>(absl::StrSplit(target[0], absl::MaxSplits(' ', 1)));
  for (size_t i = 1; i < target.size(); ++i) {
    request.query.push_back(absl::StrSplit(target[i], absl::MaxSplits('=', 1)));
  }
  for (size_t i = 1; i < lines.size(); ++i) {
    const std::pair<std::string, std::string> header =
        absl::StrSplit(lines[i], absl::MaxSplits(':', 1));
    request.headers.insert(header);
  }
  return request;
}

// It serves the model that TENSORD_FUZZ_MODEL names, if that is set.
class FuzzedSite {
 public:
  FuzzedSite() {
    site_.needs_loopback_host = true;
    if (const char* model = std::getenv("TENSORD_FUZZ_MODEL")) {
      const absl::Status status = runtime_.models.Open({.models = {model}});
      Require(status.ok(), status.ToString());
    }
  }

  void Serve(const std::string& head, const std::string& body) {
    HttpRequest request = RequestOf(head);
    // A key made up by the fuzzer could name another program's memory.
    if (request.path.ends_with("/register")) return;
    Caller caller;
    caller.interrupt = WithTimeout(forever_, std::chrono::milliseconds(200));
    Exchange exchange(site_, std::move(request), caller);
    std::optional<HttpResponse> response = exchange.Admit(std::ssize(body));
    if (!response) response = exchange.AddToBody(body);
    if (!response) response = exchange.Answer();
    Require(response->code != 500, response->body);
    Require(response->content_type != "application/json" || formats::Json::accept(response->body),
            response->body);
    const Bindings cameras = runtime_.store.List("").value();
    for (const auto& [name, state] : cameras) runtime_.store.Remove(name).IgnoreError();
  }

  int64_t held_bytes() const { return runtime_.request_memory.used(); }

 private:
  const engine::Interrupt forever_ = absl::OkStatus;
  const tbb::global_control one_thread_{tbb::global_control::max_allowed_parallelism, 1};
  const std::unique_ptr<engine::Device> device_ = engine::OpenCpuDevice(kMemoryLimit);
  Runtime runtime_{*device_, false, 8, kMemoryLimit};
  Metrics metrics_{runtime_};
  const std::array<std::unique_ptr<Service>, 2> services_ = {
      MakeTensorService(runtime_, metrics_), MakeInferenceService(runtime_, metrics_)};
  Admission admission_{runtime_.request_memory, {}};
  const Handlers handlers_{services_};
  HttpSite site_{MakeRoutes(handlers_, ""), admission_, runtime_.request_memory};
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static auto* const site = new FuzzedSite;
  const std::pair<std::string, std::string> parts = absl::StrSplit(
      absl::string_view(reinterpret_cast<const char*>(data), size), absl::MaxSplits("\n\n", 1));
  site->Serve(parts.first, parts.second);
  Require(site->held_bytes() == 0, "memory is still in use");
  return 0;
}

}  // namespace tensord::server
