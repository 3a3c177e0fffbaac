#include "client/cli/model_commands.h"

#include <cerrno>
#include <csignal>
#include <fstream>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cli/format.h"
#include "client/spec_file.h"
#include "common/environment.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/job_states.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {
namespace {

// As `head` does.
constexpr char kReaderLeft[] = "READER_LEFT";

absl::Status PrintLines(std::string_view lines) {
  if (std::cout << lines << std::flush) return absl::OkStatus();
  return errno == EPIPE ? Error(absl::StatusCode::kAborted, kReaderLeft, "")
                        : FileError("write", "standard output");
}

absl::StatusOr<ScratchDirectory> MakeScratch() {
  return ScratchDirectory::Create(Variable("TMPDIR", "/tmp"), "rankfold-");
}

bool IsPipe(const std::string& file) {
  std::error_code ignored;
  return file == "-" || file == "/dev/stdin" ||
         std::filesystem::is_fifo(file, ignored);
}

// Nothing is left of it, however the command ends.
absl::StatusOr<Descriptor> CreateUnnamedFile() {
  ASSIGN_OR_RETURN(const ScratchDirectory scratch, MakeScratch());
  return Descriptor::Create(scratch.path() / "rows");
}

// A pipe can be read only once, and after an outage the rows are sent again.
absl::StatusOr<Descriptor> CopyPipe(const std::string& file) {
  ASSIGN_OR_RETURN(Descriptor copy, CreateUnnamedFile());
  const bool standard = file == "-" || file == "/dev/stdin";
  std::ifstream named;
  if (!standard) named.open(file);
  std::istream& rows = standard ? std::cin : named;
  std::string chunk(kChunkBytes, '\0');
  for (int64_t bytes = 0; rows.good(); bytes += rows.gcount()) {
    if (bytes > kMaxInputBytes) {
      return absl::OutOfRangeError(
          absl::StrCat("the pipe has more than ", FormatBytes(kMaxInputBytes),
                       "; gzip it, or score it in parts"));
    }
    rows.read(chunk.data(), kChunkBytes);
    RETURN_IF_ERROR(
        copy.Write(std::string_view(chunk).substr(0, rows.gcount())));
  }
  if (!rows.eof()) return FileError("read", file);
  return copy;
}

}  // namespace

absl::StatusOr<v1::Job> ModelCommands::Perform(v1::Operation operation) {
  const bool piped = IsPipe(arguments_.file);
  // A named pipe's ending says as much as a file's.
  const std::string name =
      piped && !std::filesystem::path(arguments_.file).has_extension()
          ? kPipedFile
          : arguments_.file;
  std::vector<std::string> settings = {"model.pretrained=" + arguments_.model,
                                       "data.eval=" + name,
                                       "output.format=" + arguments_.format};
  if (arguments_.top) {
    settings.push_back(absl::StrCat("output.top=", *arguments_.top));
  }
  settings.insert(settings.end(), arguments_.overrides.begin(),
                  arguments_.overrides.end());
  v1::JobSpec spec;
  spec.set_operation(operation);
  ASSIGN_OR_RETURN(spec, Override(std::move(spec), settings));
  RETURN_IF_ERROR(Connect(/*may_be_private=*/true));
  std::optional<Descriptor> copy;
  if (piped) {
    ASSIGN_OR_RETURN(Descriptor made, CopyPipe(arguments_.file));
    client_->Alias(name, absl::StrCat("/proc/self/fd/",
                                      copy.emplace(std::move(made)).number()));
  }
  // A reader that stops early must not leave a job or files behind.
  std::signal(SIGPIPE, SIG_IGN);
  if (arguments_.queue || OnGpu(spec)) return PerformAsJob(spec);
  ASSIGN_OR_RETURN(
      v1::Job job,
      client_->Apply(
          spec, "",
          {PrintLines, [&](const v1::Result& result, Client::Fetch fetch) {
             return SaveModel(result, fetch, OutDirectory());
           }}));
  std::cerr << FormatWarnings(job.plan().warnings());
  return job;
}

absl::StatusOr<v1::Job> ModelCommands::PerformAsJob(const v1::JobSpec& spec) {
  ASSIGN_OR_RETURN(const Client::Inputs inputs,
                   client_->UploadInputs(spec, ""));
  ASSIGN_OR_RETURN(v1::Job job, client_->Create(spec, inputs, ""));
  std::cerr << "Job    " << job.job_id() << '\n' << FormatData(job.plan());
  ASSIGN_OR_RETURN(job, Follow(job));
  absl::Status delivered = Deliver(job);
  if (delivered.ok() || ReasonOf(delivered) == kReaderLeft) {
    client_->Delete(job.job_id()).IgnoreError();
  } else if (!arguments_.server.empty()) {
    Say(
        absl::StrCat("The job's files are kept. Fetch them with `rankfold "
                     "download ",
                     job.job_id(), " --out DIR`."));
  }
  RETURN_IF_ERROR(delivered);
  return job;
}

absl::Status ModelCommands::Deliver(const v1::Job& job) {
  if (job.result().files().empty()) return absl::OkStatus();
  if (!job.result().files().contains(kPredictionsFile)) {
    return DownloadModel(*client_, job, OutDirectory());
  }
  ASSIGN_OR_RETURN(const ScratchDirectory scratch, MakeScratch());
  const std::filesystem::path path = scratch.path() / kPredictionsFile;
  RETURN_IF_ERROR(client_->Download(job.job_id(), kPredictionsFile, path));
  return ReadChunks(path, 0, PrintLines);
}

Outcome ModelCommands::Predict() {
  const absl::StatusOr<v1::Job> job = Perform(v1::OPERATION_PREDICT);
  if (ReasonOf(job.status()) == kReaderLeft) return kDone;
  RETURN_IF_ERROR(job.status());
  if (!job->has_result()) std::cerr << FormatJob(*job);
  return ExitCodeOf(*job);
}

Outcome ModelCommands::Evaluate() {
  ASSIGN_OR_RETURN(const v1::Job job, Perform(v1::OPERATION_EVALUATE));
  if (job.has_result()) {
    Print(job.result().eval(), FormatEvaluationInFull(job.result().eval()));
  } else {
    Print(job, FormatJob(job));
  }
  return ExitCodeOf(job);
}

Outcome ModelCommands::Export() {
  RETURN_IF_ERROR(CheckModelIsKept());
  RETURN_IF_ERROR(CheckModelDirectory(OutDirectory(), nullptr));
  ASSIGN_OR_RETURN(const v1::Job job, Perform(v1::OPERATION_EXPORT));
  Print(job, FormatJob(job));
  if (job.has_result()) Say(absl::StrCat("Saved in ", arguments_.out));
  return ExitCodeOf(job);
}

}  // namespace rankfold
