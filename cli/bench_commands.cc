#include <iostream>

#include "tensord/cli/bench_caller.h"
#include "tensord/cli/bench_inputs.h"
#include "tensord/cli/bench_report.h"
#include "tensord/cli/command.h"
#include "tensord/cli/photo_files.h"
#include "tensord/cli/photo_flags.h"
#include "tensord/cli/program_flags.h"
#include "tensord/client/program.h"

namespace tensord::cli {
namespace {

using google::protobuf::FieldDescriptor;

NamedOperands OperandsOfJob(v1::Job& job, const FieldDescriptor* kind) {
  if (job.has_detect()) return OperandsOf(*job.mutable_detect()->mutable_op());
  if (job.has_nms()) return OperandsOf(*job.mutable_nms()->mutable_op());
  if (!job.has_run()) return {};
  if (kind != nullptr) {
    v1::Op* op = job.mutable_run()->mutable_program()->mutable_steps(0)->mutable_op();
    return OperandsOf(*v1::Op::GetReflection()->MutableMessage(op, kind));
  }
  NamedOperands inputs;
  for (auto& [name, operand] : *job.mutable_run()->mutable_inputs()) {
    inputs.emplace_back(name, &operand);
  }
  return inputs;
}

absl::StatusOr<std::optional<ModelRounding>> RoundingOf(const Remote& remote, const v1::Job& job) {
  if (!job.has_detect_photos()) return std::nullopt;
  TD_ASSIGN_OR_RETURN(const auto server, remote.client.ServerInfo(remote.options));
  if (server.backend() == "cpu") return std::nullopt;
  const v1::DetectPhotosRequest& request = job.detect_photos();
  TD_ASSIGN_OR_RETURN(const auto models, remote.client.ListModels(remote.options));
  v1::DetectOp options;
  for (const v1::ModelInfo& model : models) {
    if (request.model().empty() || model.name() == request.model())
      options.MergeFrom(model.detect());
  }
  options.MergeFrom(request.options());
  return ModelRounding{options.score_threshold().value()};
}

// Times one job at every combination of the listed settings.
class Bench : public Command {
 public:
  Bench(CLI::App& parent, const std::string& name, const std::string& summary)
      : Command(parent, name, summary) {
    AddList("--concurrency", callers_, "Callers at once. Default: 1, or 64 with --rate")
        ->check(CLI::Range(1, 1024));
    AddList("--rate", rates_, "Requests due each second. Default: each follows the last answer")
        ->check(CLI::Range(0.001, 1e7));
    app().add_option("--duration", duration_, "Of each run")->capture_default_str();
    app().add_flag("--stream", stream_, "Give each caller a stream, in place of a call a request");
    app().add_flag("--json", json_, "Print JSON");
  }

 protected:
  void AddInputFlags() {
    AddList("--transport", transports_, "Where the operands are. Default: as given")
        ->check(CLI::IsMember({"inline", "stored", "shm", "cuda-ipc"}));
    AddList("--batch", batches_, "Repeat the input this often in each request")
        ->check(CLI::Range(1, 65535));
    app().add_flag("!--no-verify", verify_, "Do not compare each answer with the first");
  }

  void AddFilterFlag() {
    app().add_flag("--filter-anchors", filter_anchors_,
                   "Send only the anchors that can pass the score threshold");
  }

  void AddCameraFlags() {
    CLI::Option* cameras =
        AddList("--cameras", cameras_,
                "In place of callers: this many cameras, each with its own tracks")
            ->check(CLI::Range(1, 1024))
            ->excludes("--concurrency", "--rate");
    app()
        .add_option("--fps", frames_per_second_, "Frames that each camera sends a second")
        ->check(CLI::Range(1, 100'000))
        ->needs(cameras)
        ->capture_default_str();
  }

  // `kind` is that of the job's only op, if it has one.
  absl::Status Sweep(const Remote& remote, const v1::Job& job,
                     const FieldDescriptor* kind = nullptr) const {
    TD_ASSIGN_OR_RETURN(const std::vector<LoadPlan> plans, Plans());
    std::vector<BenchRun> runs;
    for (const std::string& transport : transports_) {
      for (const int batch : batches_) {
        BenchInputs inputs(remote.client, remote.options);
        TD_ASSIGN_OR_RETURN(const Workload workload,
                            Prepare(remote, job, kind, transport, batch, inputs));
        for (const LoadPlan& plan : plans) {
          TD_ASSIGN_OR_RETURN(LoadResult result,
                              RunLoad(plan, [&] { return NewCaller(remote, workload); }));
          runs.push_back({transport, batch, plan, std::move(result)});
        }
      }
    }
    std::cout << (json_ ? BenchJson(runs) : BenchTable(runs));
    for (const BenchRun& run : runs) TD_RETURN_IF_ERROR(run.result.first_error);
    return absl::OkStatus();
  }

 private:
  template <typename T>
  CLI::Option* AddList(const char* name, std::vector<T>& values, const char* help) {
    return app().add_option(name, values, help)->delimiter(',')->allow_extra_args(false);
  }

  absl::StatusOr<std::vector<LoadPlan>> Plans() const {
    TD_ASSIGN_OR_RETURN(const auto duration, ParseDuration("--duration", duration_));
    std::vector<LoadPlan> plans;
    plans.reserve(cameras_.size());
    for (const int count : cameras_)
      plans.push_back({count, duration, count * frames_per_second_, true});
    if (!cameras_.empty()) return plans;
    for (const int callers : callers_.empty() ? std::vector{rates_.empty() ? 1 : 64} : callers_) {
      if (rates_.empty()) plans.push_back({callers, duration});
      for (const double rate : rates_) {
        if (std::isnan(rate)) return Invalid("--rate: expected a number, got nan");
        plans.push_back({callers, duration, rate});
      }
    }
    return plans;
  }

  absl::StatusOr<Workload> Prepare(const Remote& remote, const v1::Job& job,
                                   const FieldDescriptor* kind, const std::string& transport,
                                   int batch, BenchInputs& inputs) const {
    const auto request = std::make_shared<v1::StreamRequest>();
    Workload workload = {.request = request,
                         .stream = stream_,
                         .cameras = !cameras_.empty(),
                         .options = remote.options};
    workload.options.filter_anchors = filter_anchors_;
    if (job.kind_case() == v1::Job::KIND_NOT_SET) return workload;
    if (remote.options.timeout) request->set_timeout_ns(remote.options.timeout->count());
    *request->mutable_job() = job;
    const NamedOperands operands = OperandsOfJob(*request->mutable_job(), kind);
    TD_RETURN_IF_ERROR(inputs.Repeat(operands, batch, kind != nullptr));
    if (job.has_detect_photos()) {
      if (!transport.empty())
        return Invalid("--transport: expected none, since photos are sent inline");
      auto& photos = *request->mutable_job()->mutable_detect_photos()->mutable_photos();
      for (int copy = 1; copy < batch; ++copy) photos.MergeFrom(job.detect_photos().photos());
    }
    // Before the operands move, so that the transport is checked too.
    if (verify_) {
      TD_ASSIGN_OR_RETURN(v1::JobResult first,
                          CallOnce(remote.client, request->job(), remote.options));
      workload.expected = std::make_shared<v1::JobResult>(std::move(first));
      TD_ASSIGN_OR_RETURN(workload.rounding, RoundingOf(remote, job));
    }
    if (!transport.empty()) TD_RETURN_IF_ERROR(inputs.Move(operands, transport));
    return workload;
  }

  std::vector<std::string> transports_ = {""};
  std::vector<int> batches_ = {1};
  std::vector<int> callers_;
  std::vector<double> rates_;
  std::vector<int> cameras_;
  int frames_per_second_ = 30;
  std::string duration_ = "2s";
  bool stream_ = false;
  bool filter_anchors_ = false;
  bool verify_ = true;
  bool json_ = false;
};

class Ping final : public Bench {
 public:
  explicit Ping(CLI::App& parent) : Bench(parent, "ping", "Requests that touch no device") {}

  absl::Status Run(const Remote& remote) override { return Sweep(remote, {}); }
};

class ProgramBench final : public Bench {
 public:
  explicit ProgramBench(CLI::App& parent) : Bench(parent, "run", "Time a program"), flags_(app()) {
    AddInputFlags();
  }

  absl::Status Run(const Remote& remote) override {
    v1::Job job;
    TD_ASSIGN_OR_RETURN(*job.mutable_run(), flags_.Request(remote));
    return Sweep(remote, job);
  }

 private:
  ProgramFlags flags_;
};

// Times one op, through its own RPC if `named` and otherwise through Run.
class OpBench final : public Bench {
 public:
  OpBench(CLI::App& parent, const FieldDescriptor& kind, bool named)
      : Bench(parent, kind.name(), absl::StrCat("Time ", kind.name())),
        kind_(kind),
        named_(named),
        flags_(app(), *kind.message_type()) {
    AddInputFlags();
    if (named && kind.number() == v1::Op::kDetect) {
      AddFilterFlag();
      AddCameraFlags();
      photo_flags_.emplace(app());
    }
    if (!named) app().add_flag("--discard", discard_, "Leave the output on the server, unchecked");
  }

  absl::Status Run(const Remote& remote) override {
    if (photo_flags_ && photo_flags_->chosen(flags_)) return RunOnPhotos(remote);
    v1::Op op;
    TD_RETURN_IF_ERROR(flags_.Fill(remote, *v1::Op::GetReflection()->MutableMessage(&op, &kind_)));
    v1::Job job;
    if (named_ && op.has_detect()) {
      job.mutable_detect()->set_allocated_op(op.release_detect());
    } else if (named_) {
      job.mutable_nms()->set_allocated_op(op.release_nms());
    } else {
      AddStep(*job.mutable_run()->mutable_program(),
              {discard_ ? Intermediate("") : ToFetch("result")}) = std::move(op);
    }
    return Sweep(remote, job, &kind_);
  }

 private:
  absl::Status RunOnPhotos(const Remote& remote) {
    v1::Job job;
    std::vector<std::string> paths;
    TD_ASSIGN_OR_RETURN(*job.mutable_detect_photos(), photo_flags_->Request(remote, flags_, paths));
    for (const std::string& path : paths) {
      TD_ASSIGN_OR_RETURN(*job.mutable_detect_photos()->add_photos()->mutable_file(),
                          ReadPhotoFile(path));
    }
    return Sweep(remote, job);
  }

  const FieldDescriptor& kind_;
  const bool named_;
  OpFlags flags_;
  std::optional<PhotoFlags> photo_flags_;
  bool discard_ = false;
};

}  // namespace

void AddBenchCommands(CLI::App& app, Commands& commands) {
  const google::protobuf::Descriptor& ops = *v1::Op::descriptor();
  CLI::App& bench = *app.add_subcommand("bench", "Measure the rate and latency of requests")
                         ->require_subcommand(1);
  commands.push_back(std::make_unique<Ping>(bench));
  for (const char* name : {"detect", "nms"}) {
    commands.push_back(std::make_unique<OpBench>(bench, *ops.FindFieldByName(name), true));
  }
  commands.push_back(std::make_unique<ProgramBench>(bench));
  CLI::App& op = *bench.add_subcommand("op", "Time any op, which returns its first output")
                      ->require_subcommand(1);
  for (int i = 0; i < ops.field_count(); ++i) {
    commands.push_back(std::make_unique<OpBench>(op, *ops.field(i), false));
  }
}

}  // namespace tensord::cli
