#include <iostream>
#include <random>

#include <absl/strings/str_format.h>

#include "tensord/cli/command.h"
#include "tensord/cli/json.h"
#include "tensord/cli/load.h"
#include "tensord/cli/op_flags.h"
#include "tensord/cli/program_flags.h"
#include "tensord/proto/convert.h"

namespace tensord::cli {
namespace {

class Bench : public Command {
 public:
  Bench(CLI::App& parent, const std::string& name, const std::string& summary)
      : Command(parent, name, summary) {
    app()
        .add_option("--concurrency", callers_, "Callers at once")
        ->check(CLI::Range(1, 1024))
        ->capture_default_str();
    app().add_option("--duration", duration_, "How long to send requests")->capture_default_str();
    app().add_flag("--json", json_, "Print JSON");
  }

 protected:
  absl::Status Measure(const Remote& remote,
                       const std::function<absl::Status(const Client&)>& call) const {
    TD_ASSIGN_OR_RETURN(const auto duration, ParseDuration("--duration", duration_));
    TD_ASSIGN_OR_RETURN(const LoadResult result, RunLoad(remote.address, callers_, duration, call));
    if (json_) {
      std::cout << Json{{"requests", result.requests},
                        {"errors", result.errors},
                        {"requests_per_second", result.requests_per_second},
                        {"p50_us", result.p50_us},
                        {"p99_us", result.p99_us}}
                << "\n";
    } else {
      std::cout << absl::StreamFormat(
          "requests    %d\nerrors      %d\nper second  %.1f\np50         %.1f us\np99         %.1f "
          "us\n",
          result.requests, result.errors, result.requests_per_second, result.p50_us, result.p99_us);
    }
    return result.first_error;
  }

 private:
  int callers_ = 1;
  std::string duration_ = "2s";
  bool json_ = false;
};

class Ping final : public Bench {
 public:
  explicit Ping(CLI::App& parent) : Bench(parent, "ping", "Requests that touch no device") {}

  absl::Status Run(const Remote& remote) override {
    return Measure(
        remote, [&](const Client& client) { return client.ServerInfo(remote.options).status(); });
  }
};

class ProgramBench final : public Bench {
 public:
  explicit ProgramBench(CLI::App& parent) : Bench(parent, "run", "Time a program"), flags_(app()) {}

  absl::Status Run(const Remote& remote) override {
    TD_ASSIGN_OR_RETURN(const v1::RunRequest request, flags_.Request());
    return Measure(
        remote, [&](const Client& client) { return client.Run(request, remote.options).status(); });
  }

 private:
  ProgramFlags flags_;
};

// Stores tensors under names of its own, and deletes them in the end.
class Uploads {
 public:
  explicit Uploads(const Remote& remote) : remote_(remote) {}
  Uploads(const Uploads&) = delete;
  Uploads& operator=(const Uploads&) = delete;
  ~Uploads() {
    for (const std::string& name : names_)
      remote_.client.Delete(name, remote_.options).IgnoreError();
  }

  absl::StatusOr<v1::Operand> Add(const HostTensor& tensor) {
    std::random_device random;
    names_.push_back(absl::StrFormat("bench.%08x%08x", random(), random()));
    TD_RETURN_IF_ERROR(remote_.client.Put(names_.back(), tensor, remote_.options));
    return Stored(names_.back());
  }

 private:
  const Remote& remote_;
  std::vector<std::string> names_;
};

absl::StatusOr<HostTensor> Repeated(const HostTensor& tensor, int times, bool add_batch_axis) {
  Shape shape = tensor.spec.shape();
  if (add_batch_axis || shape.empty()) shape.insert(shape.begin(), 1);
  shape[0] *= times;
  std::string bytes;
  bytes.reserve(tensor.bytes.size() * times);
  for (int i = 0; i < times; ++i) bytes += tensor.bytes;
  return HostTensor::Make(tensor.spec.dtype(), std::move(shape), std::move(bytes));
}

// Times one op, through its own RPC if `named` and otherwise through Run.
class OpBench final : public Bench {
 public:
  OpBench(CLI::App& parent, const google::protobuf::FieldDescriptor& kind, bool named)
      : Bench(parent, kind.name(), absl::StrCat("Time ", kind.name())),
        kind_(kind),
        named_(named),
        flags_(app(), *kind.message_type()) {
    app()
        .add_option("--transport", transport_,
                    "Send the operands with each request, or store them first. Default: as given")
        ->check(CLI::IsMember({"inline", "stored"}));
    app()
        .add_option("--batch", batch_, "Repeat the input this often in each request")
        ->check(CLI::Range(1, 65535));
  }

  absl::Status Run(const Remote& remote) override {
    v1::Op op;
    google::protobuf::Message& held = *v1::Op::GetReflection()->MutableMessage(&op, &kind_);
    TD_RETURN_IF_ERROR(flags_.Fill(held));
    Uploads uploads(remote);
    if (batch_ > 1 || !transport_.empty()) TD_RETURN_IF_ERROR(Prepare(remote, held, uploads));
    if (named_ && op.has_detect()) {
      v1::DetectRequest request;
      request.set_allocated_op(op.release_detect());
      return Measure(remote, [&](const Client& client) {
        return client.Detect(request, remote.options).status();
      });
    }
    if (named_ && op.has_nms()) {
      v1::NmsRequest request;
      request.set_allocated_op(op.release_nms());
      return Measure(remote, [&](const Client& client) {
        return client.Nms(request, remote.options).status();
      });
    }
    v1::RunRequest request;
    *request.mutable_program()->add_steps()->mutable_op() = std::move(op);
    return Measure(
        remote, [&](const Client& client) { return client.Run(request, remote.options).status(); });
  }

 private:
  absl::Status Prepare(const Remote& remote, google::protobuf::Message& op,
                       Uploads& uploads) const {
    std::optional<bool> unbatched;  // The first operand tells: boxes without a batch have rank 2.
    for (const auto& [name, operand] : OperandsOf(op)) {
      if (!operand->has_name() && !operand->has_tensor()) continue;
      const bool stored = transport_.empty() ? operand->has_name() : transport_ == "stored";
      TD_ASSIGN_OR_RETURN(HostTensor tensor,
                          operand->has_name() ? remote.client.Get(operand->name(), remote.options)
                                              : FromProto(std::move(*operand->mutable_tensor())));
      unbatched = unbatched.value_or(tensor.spec.rank() == 2);
      const bool shared_by_images = name == "anchors" && tensor.spec.rank() == 2;
      if (batch_ > 1 && !shared_by_images) {
        TD_ASSIGN_OR_RETURN(tensor, Repeated(tensor, batch_, *unbatched && name != "counts"));
      }
      TD_ASSIGN_OR_RETURN(*operand, stored ? uploads.Add(tensor) : Inline(std::move(tensor)));
    }
    return absl::OkStatus();
  }

  const google::protobuf::FieldDescriptor& kind_;
  const bool named_;
  OpFlags flags_;
  std::string transport_;
  int batch_ = 1;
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
  CLI::App& op =
      *bench.add_subcommand("op", "Time any op; its outputs are discarded")->require_subcommand(1);
  for (int i = 0; i < ops.field_count(); ++i) {
    commands.push_back(std::make_unique<OpBench>(op, *ops.field(i), false));
  }
}

}  // namespace tensord::cli
