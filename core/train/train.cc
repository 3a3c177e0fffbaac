#include "core/train/train.h"

#include <ATen/Parallel.h>

#include <string>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/status.h"
#include "core/io/export.h"
#include "core/train/engine.h"
#include "core/train/training_loop.h"

namespace rankfold {
namespace {

std::string FirstLine(const std::string& text) {
  return text.substr(0, text.find('\n'));
}

absl::Status OutOfMemory(std::string_view what, std::string_view more = "") {
  return Error(absl::StatusCode::kResourceExhausted, "OUT_OF_MEMORY",
               absl::StrCat(what, " ran out of memory", more,
                            "; lower training.batch_size or data.max_length, "
                            "or choose a smaller model"));
}

absl::Status Unexpected(Accelerator* accelerator, const std::string& message) {
  const std::string sticky =
      accelerator == nullptr ? "" : accelerator->StickyError();
  if (sticky.empty()) return absl::InternalError(message);
  return Error(absl::StatusCode::kAborted, "CUDA_ERROR",
               absl::StrCat("the GPU failed (", sticky, ")"));
}

absl::StatusOr<v1::Result> TrainOrThrow(const TrainingJob& job,
                                        Accelerator* accelerator,
                                        const EventSink& emit) {
  MemoryMeter memory;
  const v1::Plan& plan = job.plan;
  at::set_num_threads(plan.spec().resources().threads());
  ASSIGN_OR_RETURN(const Vocabulary vocabulary,
                   ReadVocabulary({"vocab.txt", job.vocabulary}));
  ASSIGN_OR_RETURN(const Corpus corpus,
                   LoadCorpus(plan.spec(), job.inputs, vocabulary));
  // Like the accelerator, an engine is not destroyed after an error.
  Engine* engine =
      (accelerator == nullptr ? MakeCpuEngine(plan, memory)
                              : MakeGpuEngine(plan, corpus, *accelerator, emit))
          .release();
  ASSIGN_OR_RETURN(v1::Result result,
                   RunTrainingLoop(plan, corpus, *engine, emit));
  const Method& method = engine->learner().method();
  RETURN_IF_ERROR(ExportModel(plan, method.Ranks(), method.Export(), vocabulary,
                              job.output));
  if (const auto peak = engine->PeakMemory()) {
    result.set_peak_memory_bytes(*peak);
  }
  delete engine;
  return result;
}

}  // namespace

absl::StatusOr<Trainer> Trainer::Start(bool gpu) {
  ConfigureProcessMemory();
  Trainer trainer;
  try {
    if (gpu) trainer.accelerator_ = OpenAccelerator().release();
  } catch (const std::exception& error) {
    return absl::FailedPreconditionError(FirstLine(error.what()));
  }
  return trainer;
}

absl::StatusOr<v1::Result> Trainer::Train(const TrainingJob& job,
                                          const EventSink& emit) {
  bool fell_back = false;
  try {
    return TrainOrThrow(job, accelerator_, [&](v1::Event event) {
      fell_back |= !event.gpu_check().kernel_mismatches().empty();
      emit(std::move(event));
    });
  } catch (const CaptureFailed& error) {
    return Error(absl::StatusCode::kAborted, kCaptureFailed,
                 absl::StrCat("the step could not be captured (",
                              FirstLine(error.what()), ")"));
  } catch (const c10::OutOfMemoryError&) {
    return OutOfMemory(accelerator_ == nullptr ? "the worker" : "the GPU",
                       fell_back ? " on the reference kernels, which stand in "
                                   "for those that failed their check"
                                 : "");
  } catch (const std::bad_alloc&) {
    return OutOfMemory("the worker");
  } catch (const c10::Error& error) {
    return Unexpected(accelerator_, error.what_without_backtrace());
  } catch (const std::exception& error) {
    return Unexpected(accelerator_, error.what());
  }
}

}  // namespace rankfold
