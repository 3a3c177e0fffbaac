#include "client/cli/compare_command.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/comparison.h"
#include "client/cli/same_size.h"
#include "client/spec_file.h"
#include "common/errors.h"
#include "common/status.h"
#include "common/text.h"

namespace rankfold {

Outcome CompareCommand::Run() {
  RETURN_IF_ERROR(ReadEntries());
  RETURN_IF_ERROR(Connect(/*may_be_private=*/true));
  RETURN_IF_ERROR(PlanEntries());
  std::vector<ComparedJob> jobs;
  ExitCode code = kDone;
  v1::Job before;
  for (size_t i = 0; i < entries_.size(); ++i) {
    const std::string& method = entries_[i].method;
    Say(absl::StrCat(i == 0 ? "" : "\n", "Method ", Printable(method, 100),
                     ", ", i + 1, " of ", entries_.size()));
    const absl::StatusOr<v1::Job> job = RunEntry(entries_[i], before);
    if (!IsSameSize(method)) before = job.value_or(v1::Job());
    if (job.ok()) {
      jobs.push_back({method, *job});
    } else {
      std::cerr << "rankfold: " << ToProto(job.status()).message() << '\n';
    }
    const ExitCode own = job.ok() ? ExitCodeOf(*job) : ExitCodeOf(job.status());
    if (code == kDone || (code == kTargetMissed && own != kDone)) code = own;
    if (own == kUnreachable) break;
  }
  std::cout << (arguments_.json ? ComparisonJson(jobs) : FormatComparison(jobs))
            << std::flush;
  if (std::ranges::none_of(entries_, IsSameSize, &Entry::method) &&
      std::ranges::any_of(entries_, [](const Entry& entry) {
        return entry.spec.method().has_comera() &&
               entry.spec.model().pretrained().empty();
      })) {
    Say("A small dense model may do as well. To see, add same_size after "
        "comera.");
  }
  return code;
}

absl::Status CompareCommand::ReadEntries() {
  ASSIGN_OR_RETURN(v1::JobSpec spec,
                   ReadSpec(arguments_.spec, arguments_.overrides));
  RETURN_IF_ERROR(AddLabels(arguments_.labels, *spec.mutable_labels()));
  for (const std::string& method :
       SplitMethods(absl::StrJoin(arguments_.methods, ","), ',')) {
    Entry& entry = entries_.emplace_back(Entry{method});
    ASSIGN_OR_RETURN(entry.spec, Under(method, SpecUnder(spec, method)));
    if (!IsSameSize(method)) continue;
    const auto refuse = [&](const char* problem) {
      return About(method, Error(absl::StatusCode::kInvalidArgument,
                                 "INVALID_USAGE", problem));
    };
    if (entries_.size() == 1) {
      return refuse(
          "takes its size from the entry before it; write comera,same_size");
    }
    if (!entry.spec.model().pretrained().empty()) {
      return refuse(
          "cannot narrow a pretrained model; leave it out, and train a small "
          "student with distillation.teacher");
    }
  }
  return absl::OkStatus();
}

// A fault in the last must not come to light only after the others' hours.
absl::Status CompareCommand::PlanEntries() {
  for (Entry& entry : entries_) {
    if (const Entry& first = entries_[0];
        &entry != &first && SameFiles(entry.spec, first.spec)) {
      entry.inputs = first.inputs;
    } else {
      ASSIGN_OR_RETURN(entry.inputs,
                       client_->UploadInputs(entry.spec, SpecFolder()));
    }
    ASSIGN_OR_RETURN(
        const v1::Plan plan,
        Under(entry.method, client_->Validate(entry.spec, entry.inputs)));
    // This is not yet the narrow model.
    if (IsSameSize(entry.method)) continue;
    if (const absl::Status fits = CheckWithinMaxMemory(plan); !fits.ok()) {
      return About(entry.method, fits);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Job> CompareCommand::RunEntry(const Entry& entry,
                                                 const v1::Job& before) {
  v1::JobSpec spec = entry.spec;
  if (IsSameSize(entry.method)) {
    ASSIGN_OR_RETURN(
        spec, Under(entry.method,
                    OfSameSize(spec, before, [&](const v1::JobSpec& narrow) {
                      return client_->Validate(narrow, entry.inputs);
                    })));
  }
  ASSIGN_OR_RETURN(const v1::Job job, client_->Create(spec, entry.inputs, ""));
  PrintJobHeader(job);
  return Follow(job);
}

}  // namespace rankfold
