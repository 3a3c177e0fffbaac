#ifndef RANKFOLD_CORE_TASKS_TASK_H_
#define RANKFOLD_CORE_TASKS_TASK_H_

#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "core/data/task_data.h"
#include "core/schema/head_spec.h"
#include "core/schema/model_graph.h"
#include "core/schema/spec_checks.h"

namespace rankfold {

// The part of a task that the server needs, which links no LibTorch: its
// settings, its data and its head. It lies in FOLDER/task.cc, and the rest of
// the task is a TaskRuntime.
class Task : public TaskData {
 public:
  struct Traits {
    RowFormat rows;
    // The keys of `data` that apply, besides those about files and the
    // hold-out, and `label_column` if the rows have a label.
    std::vector<std::string_view> keys;
    int epochs = 3;
    // Whether a method that freezes the pretrained weights still trains a
    // pretrained head.
    bool trains_head = false;
  };

  explicit Task(Traits traits) : traits_(std::move(traits)) {}

  const Traits& traits() const { return traits_; }
  RowFormat row_format() const final { return traits_.rows; }

  // Fills in and checks the task's keys of `spec.data`.
  virtual void Resolve(v1::JobSpec& spec, SpecChecks& checks) const = 0;

  // Before the files are read, `summary` is empty, and only the kind counts.
  virtual HeadSpec Head(const v1::DataSpec& data,
                        const v1::DataSummary& summary) const = 0;

  // Whether a model that transformers saved with this head does this task.
  virtual bool Recognises(const HeadSpec& stored) const {
    const HeadSpec own = Head({}, {});
    return stored.kind == own.kind && stored.problem_type == own.problem_type;
  }

  // Takes settings from the training of a model for this task.
  virtual void InheritSettings(const v1::DataSpec& trained,
                               v1::DataSpec& data) const {}

  // Whether the stored output layer means the same as the plan's.
  virtual bool KeepsOutputLayer(const StoredConfig& stored,
                                const v1::Plan& plan) const {
    return true;
  }

  // Refuses, or warns of, a start from this model.
  virtual absl::Status CheckPretrained(const Pretrained& model,
                                       const ModelGraph& graph,
                                       v1::Plan& plan) const {
    return absl::OkStatus();
  }

 private:
  Traits traits_;
};

#define RANKFOLD_TASK(task, Name) const Task& Name##Task();
#include "core/tasks/tasks.inc"
#undef RANKFOLD_TASK

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TASKS_TASK_H_
