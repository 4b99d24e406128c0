#include <iostream>

#include <CLI/CLI.hpp>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/time/time.h>

#include "tensord/cli/connect.h"
#include "tensord/core/process.h"
#include "tensord/core/version.h"

namespace tensord::cli {
namespace {

std::string UsageError(const CLI::App* app, const CLI::Error& error) {
  const CLI::App* deepest = app;
  while (!deepest->get_subcommands().empty()) deepest = deepest->get_subcommands().front();
  std::vector<std::string> choices;
  for (const CLI::App* choice : deepest->get_subcommands({})) choices.push_back(choice->get_name());
  std::string cause = error.what();
  if (!choices.empty() && dynamic_cast<const CLI::RequiredError*>(&error) != nullptr) {
    const std::vector<std::string> unused = app->remaining(true);
    cause = absl::StrCat("expected one of ", absl::StrJoin(choices, ", "), ", got ",
                         unused.empty() ? "none" : Quoted(unused[0]));
  }
  return absl::StrCat("INVALID_ARGUMENT: ", cause, "\nRun with --help for the usage.\n");
}

absl::Status RunChosen(const Commands& commands, const ConnectionFlags& connection) {
  TD_ASSIGN_OR_RETURN(const Remote remote, connection.Connect());
  for (const auto& command : commands) {
    if (command->chosen()) TD_RETURN_IF_ERROR(command->Run(remote));
  }
  return std::cout.flush() ? absl::OkStatus() : absl::ErrnoToStatus(errno, "standard output");
}

// In the reverse order that CLI11 takes. It sees a flag in a negative number with no digit first.
std::vector<std::string> Arguments(int argc, char** argv) {
  std::vector<std::string> arguments(argv + 1, argv + argc);
  for (std::string& argument : arguments) {
    if (argument == "--") break;
    if (double number = 0; !argument.starts_with('-') || !absl::SimpleAtod(argument, &number))
      continue;
    if (argument[1] == '.') argument.insert(1, "0");
    if (absl::StartsWithIgnoreCase(argument, "-inf")) argument = "-1e999";
  }
  return {arguments.rbegin(), arguments.rend()};
}

int Main(int argc, char** argv) {
  TuneProcess();
  CLI::App app("The command line of tensord.", "tensorctl");
  app.set_version_flag("--version", kVersion);
  app.require_subcommand(1)->fallthrough();
  app.failure_message(UsageError);
  ConnectionFlags connection(app);
  Commands commands;
  AddStoreCommands(app, commands);
  AddArchiveCommands(app, commands);
  AddDetectCommand(app, commands);
  AddNmsCommand(app, commands);
  AddOpCommands(app, commands);
  AddProgramCommands(app, commands);
  AddBenchCommands(app, commands);
  AddReferenceCommand(app, commands);
  try {
    app.parse(Arguments(argc, argv));
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  }

  absl::Status status;
  try {
    status = RunChosen(commands, connection);
  } catch (const std::bad_alloc&) {
    status = absl::ResourceExhaustedError("tensorctl is out of memory");
  }
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}

}  // namespace

absl::StatusOr<std::chrono::nanoseconds> ParseDuration(const char* flag, const std::string& text) {
  absl::Duration duration;
  if (!absl::ParseDuration(text, &duration) || duration <= absl::ZeroDuration() ||
      duration > absl::Hours(24 * 365)) {
    return Invalid(flag, ": expected a duration such as 2s or 500ms, got ", Quoted(text));
  }
  return absl::ToChronoNanoseconds(duration);
}

}  // namespace tensord::cli

int main(int argc, char** argv) { return tensord::cli::Main(argc, argv); }
