#include <algorithm>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "client/cli/commands.h"
#include "common/errors.h"
#include "common/version.h"

namespace rankfold {
namespace {

constexpr char kFooter[] =
    "Without a server, `run`, `plan`, `compare`, `predict` and `export` use a\n"
    "private one.\n"
    "Exit codes: 0 done, 1 job failed, 2 bad input, 3 cancelled, 4 size "
    "target\n"
    "missed, 75 server unreachable, 77 not permitted.";

void Declare(CLI::App& app, Arguments& arguments) {
  const auto shared = [&](CLI::App* command) {
    command
        ->add_option("--server", arguments.server,
                     "The server. Default: $RANKFOLD_SERVER")
        ->type_name("HOST:PORT");
    command
        ->add_option("--retry-seconds", arguments.retry_seconds,
                     "How long to retry an unreachable server. Default 20")
        ->check(CLI::Range(0.0, 1e9).description(""));
    command->add_flag("--json", arguments.json, "Print the result as JSON");
    return command;
  };
  const auto settable = [&](CLI::App* command) {
    command
        ->add_option("--set", arguments.overrides,
                     "Override a key, such as training.batch_size=8")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
    return shared(command);
  };
  const auto with_spec = [&](const char* name, const char* help) {
    CLI::App* command = app.add_subcommand(name, help);
    command->add_option("SPEC", arguments.spec, "A job spec, in YAML or JSON")
        ->required();
    return settable(command);
  };
  const auto with_model = [&](const char* name, const char* help) {
    CLI::App* command = app.add_subcommand(name, help);
    command
        ->add_option("MODEL", arguments.model,
                     "A model's folder, a Hugging Face name, or job:ID")
        ->required();
    return settable(command);
  };
  const auto with_job = [&](const char* name, const char* help) {
    CLI::App* command = app.add_subcommand(name, help);
    command->add_option("ID", arguments.job_id, "The job's id")->required();
    return shared(command);
  };
  shared(&app);
  CLI::App* run = with_spec("run", "Upload, submit, watch and download");
  CLI::App* submit = with_spec("submit", "Queue a job and print its id");
  with_spec("plan", "Show shapes, sizes and memory; create no job");
  with_spec("compare", "Run a job under several methods, and print a table")
      ->add_option("--methods", arguments.methods,
                   "Such as dense,collage_plus,low_rank_ipa+gaussian")
      ->type_name("LIST")

      ->allow_extra_args(false)
      ->required();
  with_job("watch", "Show a job's progress until it ends")
      ->add_option("--after", arguments.after,
                   "Skip the events up to this sequence number");
  with_job("wait", "Wait in silence until a job ends");
  with_job("get", "Show a job");
  shared(app.add_subcommand("list", "List jobs, newest first"))
      ->add_option("--limit", arguments.limit, "The most jobs. Default 50")
      ->check(CLI::Range(1, 1'000'000).description(""));
  with_job("cancel", "Stop a job");
  CLI::App* download = with_job("download", "Fetch a job's model");
  with_model("predict", "Print a line of JSON for each row of a file")
      ->add_option("FILE", arguments.file, "The rows to score")
      ->required();
  CLI::App* convert =
      with_model("export", "Write a dense copy for transformers");
  convert->add_option("--format", "The layout. Default hf")
      ->type_name("FORMAT")
      ->check(CLI::IsMember({"hf"}));
  for (CLI::App* command : {run, submit}) {
    command->add_option(
        "--id", arguments.job_id,
        "The job's id. The same id and spec again attach to it");
  }
  for (CLI::App* command : {run, download, convert}) {
    command->add_option("--out", arguments.out, "Where to put the model")
        ->type_name("DIR")
        ->required();
  }
}

int Main(int argc, char** argv) {
  Arguments arguments;
  if (const char* server = std::getenv("RANKFOLD_SERVER")) {
    arguments.server = server;
  }
  CLI::App app("Trains models in compressed form.", "rankfold");
  app.set_version_flag("--version", std::string(kVersion));
  app.require_subcommand(0, 1);
  Declare(app, arguments);
  app.footer(kFooter);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    return ReportError(
        Error(absl::StatusCode::kInvalidArgument, "INVALID_USAGE",
              std::string(error.what()) + "; see `rankfold --help`"),
        std::count(argv, argv + argc, std::string_view("--json")) > 0);
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kBadInput;
  }
  arguments.command = app.get_subcommands().front()->get_name();
  // gRPC's own log would repeat our errors.
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  return RunCommand(arguments);
}

}  // namespace
}  // namespace rankfold

int main(int argc, char** argv) { return rankfold::Main(argc, argv); }
