#ifndef RANKFOLD_CORE_TASKS_REGISTRY_H_
#define RANKFOLD_CORE_TASKS_REGISTRY_H_

#include <optional>
#include <span>

#include "core/tasks/task.h"

namespace rankfold {

struct TaskEntry {
  v1::Task value;
  const Task& task;
};

std::span<const TaskEntry> Tasks();

// Null for a value that this build does not know.
const Task* FindTask(v1::Task value);

// The task must be known, as it is in a resolved spec.
const Task& TaskOf(v1::Task value);

// What a model was trained for. Nothing if it has no head that a task knows.
std::optional<v1::Task> StoredTask(const StoredConfig& config);

inline PackedBatch Pack(const Corpus& corpus, std::span<const Example> examples,
                        int64_t seed, int64_t step) {
  PackedBatch batch =
      TaskOf(corpus.info.task()).Pack(corpus, examples, {seed, step});
  if (corpus.add_targets && step != kEvaluation) {
    corpus.add_targets(examples, batch);
  }
  return batch;
}

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TASKS_REGISTRY_H_
