#include "core/tasks/common/classes.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/text.h"
#include "core/data/line_reader.h"

namespace rankfold {

absl::StatusOr<std::vector<std::string>> ChooseClasses(
    const EncoderSources& sources, bool from_head) {
  const std::vector<std::string>& seen = sources.training_classes;
  if (seen.size() == 1) {
    return DataError(
        sources.spec.data().train(),
        absl::StrCat(
            "every training row has the label ", Quote(seen[0]),
            "; add rows of another class, or check data.label_column"));
  }
  if (sources.pretrained == nullptr || !from_head) return seen;
  const std::vector<std::string>& stored = sources.pretrained->config().labels;
  const bool covers = std::ranges::all_of(seen, [&](const std::string& label) {
    return std::ranges::count(stored, label) > 0;
  });
  return covers ? stored : seen;
}

absl::Status SetClasses(const std::vector<std::string>& classes, size_t most,
                        internal::CorpusInfo& info) {
  if (classes.size() < 2 || classes.size() > most) {
    return FieldError("model.pretrained",
                      "has no head that gives one of two or more labels (see "
                      "its problem_type); train it first");
  }
  info.mutable_summary()->mutable_labels()->Assign(classes.begin(),
                                                   classes.end());
  return absl::OkStatus();
}

bool HasSameClasses(const StoredConfig& stored, const v1::Plan& plan) {
  return std::ranges::equal(stored.labels, plan.data().labels());
}

void PackClasses(std::span<const Example> examples, PackedBatch& batch) {
  auto& labels =
      batch.AddTarget<PackedBatch::Ints>(field::kLabels, {.per_row = 1});
  for (const Example& example : examples) labels.push_back(example.label);
}

}  // namespace rankfold
