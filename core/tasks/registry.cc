#include "core/tasks/registry.h"

#include <algorithm>
#include <vector>

#include "absl/log/check.h"

namespace rankfold {

std::span<const TaskEntry> Tasks() {
  static const auto* const all = new std::vector<TaskEntry>{
#define RANKFOLD_TASK(task, Name) {v1::task, Name##Task()},
#include "core/tasks/tasks.inc"
#undef RANKFOLD_TASK
  };
  return *all;
}

const Task* FindTask(v1::Task value) {
  const auto found = std::ranges::find(Tasks(), value, &TaskEntry::value);
  return found == Tasks().end() ? nullptr : &found->task;
}

const Task& TaskOf(v1::Task value) {
  const Task* task = FindTask(value);
  CHECK(task != nullptr) << "unknown task " << value;
  return *task;
}

std::optional<v1::Task> StoredTask(const StoredConfig& config) {
  if (FindTask(config.spec.task()) != nullptr) return config.spec.task();
  for (const auto& [value, task] : Tasks()) {
    if (config.head && task.Recognises(*config.head)) return value;
  }
  return std::nullopt;
}

}  // namespace rankfold
