// status, health, ls, rm, print, put and get.
#include <iostream>

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include "tensord/cli/command.h"
#include "tensord/cli/lifetime_flags.h"
#include "tensord/cli/print_tensor.h"
#include "tensord/cli/progress_bar.h"
#include "tensord/cli/save_tensor.h"
#include "tensord/formats/json.h"
#include "tensord/formats/model_report.h"
#include "tensord/formats/tensor_file.h"
#include "tensord/proto/convert.h"

namespace tensord::cli {
namespace {

CallOptions Briefly(const Remote& remote) {
  return {.timeout = remote.options.timeout.value_or(std::chrono::seconds(5))};
}

// CLI11 would read 010 as octal, and an empty value as no condition.
void AddVersionFlag(CLI::App& app, std::optional<int64_t>& version) {
  const auto set = [&version](const std::string& text) {
    if (!absl::SimpleAtoi(text, &version.emplace())) {
      throw CLI::ValidationError("--if-version", "expected a version, got " + Quoted(text));
    }
  };
  app.add_option_function<std::string>("--if-version", set,
                                       "Fail unless the name has this version; 0 is no tensor")
      ->type_name("VERSION");
}

class Health final : public Command {
 public:
  explicit Health(CLI::App& parent)
      : Command(parent, "health", "Exit with 0 if the server is ready. It needs no token") {}

  absl::Status Run(const Remote& remote) override {
    return remote.client.CheckHealth(Briefly(remote));
  }
};

class Status final : public Command {
 public:
  explicit Status(CLI::App& parent) : Command(parent, "status", "Describe the server") {
    app().add_flag("--json", json_, "Print JSON");
  }

  absl::Status Run(const Remote& remote) override {
    TD_ASSIGN_OR_RETURN(const v1::ServerInfoResponse info,
                        remote.client.ServerInfo(Briefly(remote)));
    if (json_) {
      std::cout << formats::Json{{"version", info.version()},
                                 {"backend", info.backend()},
                                 {"device", info.device_name()},
                                 {"memory_used_bytes", info.memory_used_bytes()},
                                 {"memory_limit_bytes", info.memory_limit_bytes()},
                                 {"tensors", info.tensor_count()},
                                 {"queued_requests", info.queued_requests()},
                                 {"damaged_state_files", info.damaged_state_files()},
                                 {"boot_id", info.boot_id()}}
                << "\n";
      return absl::OkStatus();
    }
    std::cout << absl::StreamFormat(
        "server   tensord %s at %s\nbackend  %s (%s)\nmemory   %s of %s\ntensors  %d\nboot id  "
        "%s\n",
        info.version(), remote.address, info.backend(), info.device_name(),
        BytesText(info.memory_used_bytes()), BytesText(info.memory_limit_bytes()),
        info.tensor_count(), info.boot_id());
    if (info.damaged_state_files() > 0) {
      std::cout << "damaged  " << info.damaged_state_files()
                << " state files; the log names them\n";
    }
    return absl::OkStatus();
  }

 private:
  bool json_ = false;
};

class List final : public Command {
 public:
  explicit List(CLI::App& parent) : Command(parent, "ls", "List the stored tensors") {
    app().add_option("PREFIX", prefix_, "Only the names that start with this");
    app().add_flag("--versions", versions_, "Also show each tensor's version");
    app().add_flag("--json", json_, "Print JSON");
  }

  absl::Status Run(const Remote& remote) override {
    TD_ASSIGN_OR_RETURN(const auto tensors, remote.client.List(prefix_, remote.options));
    int width = 4;
    for (const auto& info : tensors) width = std::max(width, static_cast<int>(info.name().size()));
    formats::Json listed = formats::Json::array();
    std::string table = absl::StrFormat("%-*s  %-5s %10s  SHAPE\n", width, "NAME", "TYPE", "SIZE");
    for (const v1::TensorInfo& info : tensors) {
      TD_ASSIGN_OR_RETURN(const TensorSpec spec, SpecFromProto(info));
      listed.push_back(formats::JsonOfTensor(info));
      listed.back()["bytes"] = spec.bytes();
      std::string lifetime;
      if (info.persistent()) {
        listed.back()["persistent"] = true;
        lifetime = "  persistent";
      }
      if (info.ttl_ns() > 0) {
        const double seconds = static_cast<double>(info.ttl_ns()) / 1e9;
        listed.back()["ttl_seconds"] = seconds;
        absl::StrAppendFormat(&lifetime, "  expires in %.1f s", seconds);
      }
      if (versions_) {
        listed.back()["version"] = info.version();
        absl::StrAppend(&lifetime, "  version ", info.version());
      }
      absl::StrAppendFormat(&table, "%-*s  %-5s %10s  %s\n", width, info.name(),
                            DTypeName(spec.dtype()), BytesText(spec.bytes()),
                            ShapeText(spec.shape()) + lifetime);
    }
    std::cout << (json_ ? formats::Json{{"tensors", listed}}.dump() + "\n" : table);
    return absl::OkStatus();
  }

 private:
  std::string prefix_;
  bool versions_ = false;
  bool json_ = false;
};

class Remove final : public Command {
 public:
  explicit Remove(CLI::App& parent) : Command(parent, "rm", "Delete stored tensors") {
    app().add_option("NAME", names_, "The tensors")->required();
    AddVersionFlag(app(), if_version_);
  }

  absl::Status Run(const Remote& remote) override {
    CallOptions options = remote.options;
    options.if_version = if_version_;
    absl::Status first_error;
    for (const std::string& name : names_) first_error.Update(remote.client.Delete(name, options));
    return first_error;
  }

 private:
  std::vector<std::string> names_;
  std::optional<int64_t> if_version_;
};

class Print final : public Command {
 public:
  explicit Print(CLI::App& parent) : Command(parent, "print", "Show a stored tensor") {
    app().add_option("NAME", name_, "The tensor")->required();
    options_.AddFlags(app());
  }

  absl::Status Run(const Remote& remote) override {
    TD_ASSIGN_OR_RETURN(const std::string text, StoredTensorText(remote, name_, options_));
    std::cout << text << "\n";
    return absl::OkStatus();
  }

 private:
  std::string name_;
  PrintOptions options_;
};

class Put final : public Command {
 public:
  explicit Put(CLI::App& parent) : Command(parent, "put", "Store a tensor from a file") {
    app().add_option("NAME", name_, "Replaces any tensor of this name")->required();
    app()
        .add_option("FILE", path_, "An array, a table or a picture; PATH:NAME for one of several")
        ->required();
    std::map<std::string, DType> types;
    for (int number = 1; number <= v1::D_TYPE_F64; ++number) {
      types[DTypeName(static_cast<DType>(number))] = static_cast<DType>(number);
    }
    app()
        .add_option_function<std::string>(
            "--dtype", [this, types](const std::string& name) { dtype_ = types.at(name); },
            "Convert to this type. Default: the file's, or f32 for text")
        ->check(CLI::IsMember(types));
    AddVersionFlag(app(), if_version_);
  }

  absl::Status Run(const Remote& remote) override {
    TD_ASSIGN_OR_RETURN(CallOptions options, lifetime_.AddedTo(remote.options));
    options.if_version = if_version_;
    TD_ASSIGN_OR_RETURN(
        const HostTensor tensor,
        formats::ReadTensorFile(path_, {.dtype = dtype_, .reading = remote.reading}));
    ProgressBar bar;
    return remote.client.Put(name_, tensor, bar.Watching(options));
  }

 private:
  std::string name_;
  std::string path_;
  std::optional<DType> dtype_;
  std::optional<int64_t> if_version_;
  LifetimeFlags lifetime_{app()};
};

class Get final : public Command {
 public:
  explicit Get(CLI::App& parent) : Command(parent, "get", "Write a stored tensor to a file") {
    app().add_option("NAME", name_, "The tensor")->required();
    app().add_option("-o,--output", path_, absl::StrCat("A file: ", kSavedExtensions))->required();
    app().add_option("--format", options_.format, "For text: as for printf, such as %.3f");
    app()
        .add_option("--range", options_.range,
                    "For PNG: the values of black and of full brightness")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->type_name("LOW,HIGH");
  }

  absl::Status Run(const Remote& remote) override {
    TD_RETURN_IF_ERROR(CheckSavedExtension("-o", path_));
    ProgressBar bar;
    TD_ASSIGN_OR_RETURN(const HostTensor tensor,
                        remote.client.Get(name_, bar.Watching(remote.options)));
    return SaveTensor(path_, name_, tensor, options_);
  }

 private:
  SaveOptions options_;
  std::string name_;
  std::string path_;
};

}  // namespace

void AddStoreCommands(CLI::App& app, Commands& commands) {
  commands.push_back(std::make_unique<Status>(app));
  commands.push_back(std::make_unique<Health>(app));
  commands.push_back(std::make_unique<List>(app));
  commands.push_back(std::make_unique<Remove>(app));
  commands.push_back(std::make_unique<Print>(app));
  commands.push_back(std::make_unique<Put>(app));
  commands.push_back(std::make_unique<Get>(app));
}

}  // namespace tensord::cli
