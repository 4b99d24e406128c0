// How tensorctl's commands plug into it.
#pragma once

#include <list>

#include <CLI/CLI.hpp>

#include "tensord/client/client.h"
#include "tensord/formats/read_options.h"

namespace tensord::cli {

// What a running command works with.
struct Remote {
  std::string address;
  ClientOptions settings;
  Client client;
  CallOptions options;
  formats::ReadOptions reading;
};

// Declares its flags when it is constructed. It runs if the command line chose it.
class Command {
 public:
  Command(CLI::App& parent, const std::string& name, const std::string& summary)
      : app_(*parent.add_subcommand(name, summary)) {}
  virtual ~Command() = default;

  bool chosen() const { return app_.parsed(); }
  virtual absl::Status Run(const Remote& remote) = 0;

 protected:
  CLI::App& app() const { return app_; }

 private:
  CLI::App& app_;
};

using Commands = std::list<std::unique_ptr<Command>>;

void AddStoreCommands(CLI::App& app, Commands& commands);
void AddArchiveCommands(CLI::App& app, Commands& commands);
void AddDetectCommand(CLI::App& app, Commands& commands);
void AddModelsCommand(CLI::App& app, Commands& commands);
void AddCamerasCommand(CLI::App& app, Commands& commands);
void AddTrackCommand(CLI::App& app, Commands& commands);
void AddMergeCommand(CLI::App& app, Commands& commands);
void AddNmsCommand(CLI::App& app, Commands& commands);
void AddOpCommands(CLI::App& app, Commands& commands);
void AddProgramCommands(CLI::App& app, Commands& commands);
void AddReferenceCommand(CLI::App& app, Commands& commands);
void AddBenchCommands(CLI::App& app, Commands& commands);

// On standard error.
void Warn(const std::string& message);

// "2s", "500ms" and the like, above zero.
absl::StatusOr<std::chrono::nanoseconds> ParseDuration(const char* flag, const std::string& text);

}  // namespace tensord::cli
