// A job of several phases, with a frozen model, an objective and a schedule.

#include <ATen/TensorOperators.h>

#include <memory>
#include <string>
#include <vector>

#include "core/phases/phase.h"
#include "core/phases/train_phase.h"
#include "core/train/checkpoint.h"
#include "tests/simulated_gpu/simulated_gpu.h"
#include "tests/support/recording_host.h"
#include "tests/support/small_job.h"

namespace rankfold {
namespace {

using testing::ElementsAre;

constexpr int kTeacherSteps = 5;
constexpr int kStudentSteps = 4;

v1::Plan PlanFor(const char* method, int steps) {
  v1::Plan plan = SmallPlan(absl::StrCat("method { ", method,
                                         " } optimizer { learning_rate: 0.01 } "
                                         "training { batch_size: 8 max_steps: ",
                                         steps, " }"));
  plan.mutable_data()->set_batch_tokens(int64_t{8} * 21);
  return plan;
}

// Has no use for the labels.
class MatchTheTeacher : public Objective {
 public:
  at::Tensor Loss(const Batch& batch, const ModelOutputs& outputs,
                  const Kernels& kernels) const override {
    const at::Tensor errors =
        outputs.student.Form() - outputs.frozen.at(0).Form();
    return (errors.square().sum(1) * (batch[field::kLabels] >= 0)).sum() /
           CountTargets(batch);
  }
  at::Tensor CountTargets(const Batch& batch) const override {
    return (batch[field::kLabels] >= 0).sum();
  }
};

// Halves the student's vectors ever more rarely, so its state shows in them.
class Halving : public Schedule {
 public:
  explicit Halving(Network& student) : student_(student) {}

  bool ActsAfter(int64_t steps_taken) const override {
    return steps_taken == next_;
  }
  bool BetweenSteps(int64_t steps_taken, const EventSink& emit) override {
    if (!ActsAfter(steps_taken)) return false;
    student_.parameters().group(Role::kVector).values.mul_(0.5);
    next_ = 2 * next_ + 1;
    return false;
  }
  void SerializeState(HostState& state) override {
    state.Serialize("next", next_);
  }

 private:
  Network& student_;
  int64_t next_ = 1;
};

class CopyOutput : public Phase {
 public:
  explicit CopyOutput(NamedTensors& student) : student_(student) {}

  absl::Status Run(const PhaseContext& context, JobState& state) override {
    student_ = state.outputs.at("student");
    return absl::OkStatus();
  }

 private:
  NamedTensors& student_;
};

// Trains a dense teacher, and then a tensorised student on its logits.
struct TwoPhaseJob {
  Recipe StudentRecipe(const JobState& state) const {
    const auto load = [tensors =
                           state.outputs.at("teacher")](Network& network) {
      for (const Parameter& parameter : network.parameters().all()) {
        parameter.Stored().Write(tensors.at(parameter.name));
      }
      return v1::WarmStart();
    };
    Recipe recipe{PlanFor("comera { max_rank: 6 }", kStudentSteps),
                  std::make_shared<MatchTheTeacher>()};
    recipe.frozen.push_back({teacher, load});
    if (halve) {
      recipe.schedules.emplace_back(
          [](Network& network) { return std::make_unique<Halving>(network); });
    }
    return recipe;
  }

  absl::StatusOr<v1::Result> Attempt(const std::string& saved,
                                     RecordingHost& host) {
    const Corpus corpus = SmallCorpus(21, 4);
    MemoryMeter meter;
    std::vector<std::unique_ptr<Phase>> phases;
    phases.push_back(MakeTrainPhase(
        kTeacherSteps,
        [&](const PhaseContext&, const JobState&) {
          return TaskRecipe(teacher);
        },
        "teacher"));
    phases.push_back(MakeTrainPhase(
        kStudentSteps,
        [&](const PhaseContext&, const JobState& state) {
          return StudentRecipe(state);
        },
        "student"));
    phases.push_back(std::make_unique<CopyOutput>(student));
    return RunPhases(phases, {corpus, host, meter, gpu},
                     saved.empty() ? JobState() : Must(ReadCheckpoint(saved)));
  }

  bool Equals(const TwoPhaseJob& other) const {
    return !student.empty() &&
           std::ranges::all_of(student, [&](const auto& entry) {
             return entry.second.equal(other.student.at(entry.first));
           });
  }

  Accelerator* gpu = nullptr;
  bool halve = true;
  v1::Plan teacher = PlanFor("dense {}", kTeacherSteps);
  NamedTensors student;
};

TEST(PhasesTest, StepsAndCheckpointsCountThroughTheWholeJob) {
  std::vector<int64_t> evaluated;
  RecordingHost host([&](const v1::Event& event) {
    if (event.has_evaluation()) evaluated.push_back(event.evaluation().step());
    if (event.has_progress()) {
      EXPECT_EQ(event.progress().total_steps(), 9);
    }
  });
  const v1::Result result = Must(TwoPhaseJob().Attempt("", host));
  EXPECT_THAT(evaluated, ElementsAre(5, 9));
  EXPECT_THAT(host.checkpoints, ElementsAre(testing::Key(5)));
  EXPECT_EQ(result.steps(), 9);
  EXPECT_GT(result.compression_ratio(), 1);
}

TEST(PhasesTest, TheStudentDependsOnItsTeacherAndItsSchedule) {
  TwoPhaseJob usual;
  TwoPhaseJob unscheduled{.halve = false};
  TwoPhaseJob other_teacher;
  other_teacher.teacher.mutable_spec()->mutable_optimizer()->set_learning_rate(
      0.001);
  for (TwoPhaseJob* job : {&usual, &unscheduled, &other_teacher}) {
    RecordingHost host;
    Must(job->Attempt("", host));
  }
  EXPECT_FALSE(usual.Equals(unscheduled));
  EXPECT_FALSE(usual.Equals(other_teacher));
}

TEST(PhasesTest, AJobStoppedAfterEveryStepEndsTheSame) {
  SimulatedGpu simulated;
  for (Accelerator* gpu : std::vector<Accelerator*>{nullptr, &simulated}) {
    TwoPhaseJob straight{gpu};
    RecordingHost undisturbed;
    Must(straight.Attempt("", undisturbed));

    TwoPhaseJob stopped{gpu};
    std::string saved;
    for (int step = 1; step < kTeacherSteps + kStudentSteps; ++step) {
      RecordingHost host;
      host.steps_left = 1;
      ASSERT_TRUE(absl::IsCancelled(stopped.Attempt(saved, host).status()));
      saved = host.checkpoints.at(step);
    }
    RecordingHost last;
    EXPECT_EQ(Must(stopped.Attempt(saved, last)).steps(), 9);
    EXPECT_TRUE(stopped.Equals(straight));
  }
}

}  // namespace

}  // namespace rankfold
