#include "tensord/server/monitor/metrics.h"

#include <httplib.h>
#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "tensord/core/version.h"

namespace tensord::server {
namespace {

using Buckets = prometheus::Histogram::BucketBoundaries;

Buckets TimeBuckets() {
  return {25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 1e-3, 2.5e-3, 5e-3,
          0.01,  0.025, 0.05,   0.1,    0.25,   1,    10};
}

double InSeconds(std::chrono::duration<double> time) { return time.count(); }

prometheus::MetricFamily Gauge(const char* name, const char* help, int64_t value,
                               std::vector<prometheus::ClientMetric::Label> labels = {}) {
  return {name,
          help,
          prometheus::MetricType::Gauge,
          {{.label = std::move(labels), .gauge = {static_cast<double>(value)}}}};
}

std::vector<prometheus::MetricFamily> ReadGauges(const Runtime& runtime) {
  engine::Device& device = runtime.device;
  return {
      Gauge("tensord_info", "The version and the back end", 1,
            {{"version", kVersion}, {"backend", device.backend()}}),
      Gauge("tensord_queued_requests", "Requests waiting for a lane", device.lanes().queued()),
      Gauge("tensord_memory_used_bytes", "Tensors, uploads and scratch", device.budget().used()),
      Gauge("tensord_memory_limit_bytes", "The limit on those", device.budget().limit()),
      Gauge("tensord_request_memory_used_bytes", "Parsed requests, plans, answers and names",
            runtime.request_memory.used()),
      Gauge("tensord_request_memory_limit_bytes", "The limit on those",
            runtime.request_memory.limit()),
      Gauge("tensord_stored_tensors", "Stored tensors", runtime.store.size()),
      Gauge("tensord_cameras", "Cameras that have a state", runtime.cameras.size()),
      Gauge("tensord_damaged_state_files", "Files set aside at the start",
            runtime.damaged_state_files)};
}

}  // namespace

struct Metrics::State {
  prometheus::Family<prometheus::Histogram>& Histograms(const char* name, const char* help) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry);
  }

  const Runtime& runtime;
  prometheus::Registry registry{};
  prometheus::Family<prometheus::Counter>& requests = prometheus::BuildCounter()
                                                          .Name("tensord_requests_total")
                                                          .Help("Calls, and messages on streams")
                                                          .Register(registry);
  prometheus::Family<prometheus::Histogram>& latencies =
      Histograms("tensord_request_seconds", "From a request's arrival until its answer is ready");
  prometheus::Histogram& waits =
      Histograms("tensord_queue_seconds", "Waiting for a lane").Add({}, TimeBuckets());
  prometheus::Histogram& runs =
      Histograms("tensord_run_seconds", "Copying and computing on a lane").Add({}, TimeBuckets());
  prometheus::Histogram& batches =
      Histograms("tensord_batch_size", "How many requests shared a request's launches")
          .Add({}, Buckets{1, 2, 4, 8, 16, 32});
  prometheus::Family<prometheus::Counter>& photos = prometheus::BuildCounter()
                                                        .Name("tensord_photos_total")
                                                        .Help("Photos that were given to a model")
                                                        .Register(registry);
  prometheus::Family<prometheus::Histogram>& stages =
      Histograms("tensord_photo_stage_seconds", "How long a photo, or its batch, took in a stage");
  prometheus::Family<prometheus::Counter>& frames =
      prometheus::BuildCounter()
          .Name("tensord_camera_frames_total")
          .Help("Frames that were tracked, sent again, or skipped by a frame number")
          .Register(registry);
  prometheus::Counter& tracked_frames = frames.Add({{"fate", "tracked"}});
  prometheus::Counter& repeated_frames = frames.Add({{"fate", "repeated"}});
  prometheus::Counter& dropped_frames = frames.Add({{"fate", "dropped"}});
  httplib::Server http;
  std::jthread listener;
};

Metrics::Metrics(Runtime& runtime) : state_(new State{runtime}) {}

Metrics::~Metrics() { state_->http.stop(); }

Metrics::Recorder Metrics::RecorderFor(const std::string& method) {
  const auto counter = [&requests = state_->requests, method](absl::StatusCode code) {
    return &requests.Add({{"method", method}, {"code", absl::StatusCodeToString(code)}});
  };
  return [counter, successes = counter(absl::StatusCode::kOk),
          &latency = state_->latencies.Add({{"method", method}}, TimeBuckets())](
             absl::StatusCode code, std::chrono::nanoseconds time) {
    (code == absl::StatusCode::kOk ? successes : counter(code))->Increment();
    latency.Observe(InSeconds(time));
  };
}

void Metrics::RecordRun(const engine::Outcome& outcome) {
  state_->waits.Observe(InSeconds(outcome.queue_time));
  state_->runs.Observe(InSeconds(outcome.copy_time + outcome.compute_time));
  state_->batches.Observe(outcome.batched_requests);
}

void Metrics::RecordPhoto(const std::string& model,
                          const absl::StatusOr<engine::Outcome>& outcome) {
  state_->photos
      .Add({{"model", model}, {"code", absl::StatusCodeToString(outcome.status().code())}})
      .Increment();
  if (!outcome.ok()) return;
  const engine::StageTimes& times = outcome->stage_times;
  const auto rest = outcome->compute_time - times.decode - times.resize - times.model;
  for (const auto& [stage, time] : {std::pair{"decode", times.decode},
                                    {"resize", times.resize},
                                    {"model", times.model},
                                    {"postprocess", rest}}) {
    state_->stages.Add({{"model", model}, {"stage", stage}}, TimeBuckets())
        .Observe(InSeconds(time));
  }
}

void Metrics::RecordFrame(const v1::TrackedFrame& frame) {
  (frame.repeated() ? state_->repeated_frames : state_->tracked_frames).Increment();
  state_->dropped_frames.Increment(static_cast<double>(frame.dropped()));
}

absl::StatusOr<int> Metrics::Expose(const std::string& host, int port) {
  httplib::Server& http = state_->http;
  http.Get("/metrics", [this](const httplib::Request& /*request*/, httplib::Response& response) {
    const prometheus::TextSerializer text;
    response.set_content(
        text.Serialize(state_->registry.Collect()) + text.Serialize(ReadGauges(state_->runtime)),
        "text/plain; version=0.0.4");
  });
  // A body is refused before it is read.
  http.set_pre_routing_handler([](const httplib::Request& request, httplib::Response& response) {
    if (request.method == "GET") return httplib::Server::HandlerResponse::Unhandled;
    response.status = 405;
    return httplib::Server::HandlerResponse::Handled;
  });
  http.set_keep_alive_max_count(1);
  // By default a second server could share the port.
  http.set_socket_options([](int socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
  });
  port = port == 0 ? http.bind_to_any_port(host) : (http.bind_to_port(host, port) ? port : -1);
  if (port < 0) return absl::UnavailableError("it is in use, or not an address of this host");
  state_->listener = std::jthread([&http] { http.listen_after_bind(); });
  while (!http.is_running()) std::this_thread::yield();  // Until then, stop() would do nothing.
  return port;
}

}  // namespace tensord::server
