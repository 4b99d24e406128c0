#include <iostream>

#include <CLI/CLI.hpp>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/time/time.h>

#include "tensord/cli/connect.h"
#include "tensord/core/process.h"
#include "tensord/core/version.h"
#include "tensord/formats/decimal_flags.h"
#include "tensord/formats/nearest_flags.h"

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
    cause =
        absl::StrCat("expected one of ", absl::StrJoin(choices, ", "), ", got ",
                     unused.empty() ? "none" : Quoted(unused[0]) + DidYouMean(unused[0], choices));
  } else {
    cause += formats::NearestFlags(*app);
  }
  return absl::StrCat("INVALID_ARGUMENT: ", cause, "\nRun with --help for the usage.\n");
}

absl::Status RunChosen(const Commands& commands, const ConnectionFlags& connection,
                       std::optional<bool> header) {
  TD_ASSIGN_OR_RETURN(Remote remote, connection.Connect());
  remote.reading = {header, Warn};
  for (const auto& command : commands) {
    if (command->chosen()) TD_RETURN_IF_ERROR(command->Run(remote));
  }
  return std::cout.flush() ? absl::OkStatus() : absl::ErrnoToStatus(errno, "standard output");
}

// Returns the arguments in reverse order, as CLI11 takes them. CLI11 would mistake -.5 or -inf for
// a flag, so such numbers are rewritten to have a digit after the sign.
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
  std::optional<bool> header;
  app.add_flag_function(
      "--header,!--no-header", [&](int64_t count) { header = count > 0; },
      "Whether a table's first row names its columns. By default it does if it has no numbers");
  Commands commands;
  AddStoreCommands(app, commands);
  AddArchiveCommands(app, commands);
  AddDetectCommand(app, commands);
  AddModelsCommand(app, commands);
  AddCamerasCommand(app, commands);
  AddTrackCommand(app, commands);
  AddMergeCommand(app, commands);
  AddNmsCommand(app, commands);
  AddOpCommands(app, commands);
  AddProgramCommands(app, commands);
  AddBenchCommands(app, commands);
  AddReferenceCommand(app, commands);
  formats::ReadIntegersAsDecimal(app);
  try {
    app.parse(Arguments(argc, argv));
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  }

  absl::Status status;
  try {
    status = RunChosen(commands, connection, header);
  } catch (const std::bad_alloc&) {
    status = absl::ResourceExhaustedError("tensorctl is out of memory");
  }
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}

}  // namespace

void Warn(const std::string& message) { std::cerr << "warning: " << message << "\n"; }

absl::StatusOr<std::chrono::nanoseconds> ParseDuration(const char* flag, const std::string& text) {
  absl::Duration duration;
  if (!absl::ParseDuration(text, &duration)) {
    return Invalid(flag, ": expected a duration such as 2s or 500ms, got ", Quoted(text));
  }
  if (const absl::Duration most = absl::Hours(24 * 365);
      duration <= absl::ZeroDuration() || duration > most) {
    return Invalid(flag, ": expected a duration above 0 and of at most ",
                   absl::FormatDuration(most), ", got ", Quoted(text), ", which is out of range");
  }
  return absl::ToChronoNanoseconds(duration);
}

}  // namespace tensord::cli

int main(int argc, char** argv) { return tensord::cli::Main(argc, argv); }
