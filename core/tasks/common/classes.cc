#include "core/tasks/common/classes.h"

#include <algorithm>
#include <array>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/job_states.h"
#include "common/text.h"
#include "core/data/line_reader.h"

namespace rankfold {
namespace {

using Labels = std::vector<std::string>;

// How data may name the outputs of a head.
enum class Naming : uint8_t { kExactly, kInAnyCase, kByNumber };
constexpr std::array kNamings = {Naming::kExactly, Naming::kInAnyCase,
                                 Naming::kByNumber};

// The head's labels under the data's names, if it has an output for each.
std::optional<Labels> InOrderOfHead(const Labels& head, const Labels& seen,
                                    Naming naming) {
  // Two numbers say nothing of a head with five outputs.
  if (naming == Naming::kByNumber && seen.size() != head.size()) {
    return std::nullopt;
  }
  const auto key = [&](const std::string& label) {
    return naming == Naming::kInAnyCase ? absl::AsciiStrToLower(label) : label;
  };
  absl::flat_hash_map<std::string, size_t> places;
  for (size_t i = 0; i < head.size(); ++i) {
    places[naming == Naming::kByNumber ? std::to_string(i) : key(head[i])] = i;
  }
  Labels classes = head;
  for (const std::string& label : seen) {
    const auto place = places.extract(key(label));
    if (place.empty()) return std::nullopt;
    classes[place.mapped()] = label;
  }
  return classes;
}

}  // namespace

absl::StatusOr<Labels> ChooseClasses(const v1::JobSpec& spec,
                                     const Labels& seen, const Labels& head) {
  if (seen.size() <= 1 && Trains(spec)) {
    return DataError(
        spec.data().train(),
        absl::StrCat(
            seen.empty() ? "no training row has a label"
                         : "every training row has the label " + Quote(seen[0]),
            "; add rows of another class, or check data.label_column"));
  }
  for (const Naming naming : kNamings) {
    if (auto classes = InOrderOfHead(head, seen, naming)) return *classes;
  }
  return Trains(spec) ? seen : head;
}

absl::StatusOr<Labels> ChooseClasses(const EncoderSources& sources,
                                     bool from_head) {
  return ChooseClasses(sources.spec, sources.training_classes,
                       sources.pretrained != nullptr && from_head
                           ? sources.pretrained->config().labels
                           : Labels());
}

Labels OutputsFor(const Task& task, const StoredConfig& stored) {
  return stored.head && task.Recognises(*stored.head) ? stored.output_names
                                                      : Labels();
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

bool HasSameClasses(const Labels& head, const v1::Plan& plan) {
  const Labels own(plan.data().labels().begin(), plan.data().labels().end());
  return std::ranges::any_of(kNamings, [&](Naming naming) {
    return InOrderOfHead(head, own, naming) == own;
  });
}

void PackClasses(std::span<const Example> examples, PackedBatch& batch) {
  auto& labels =
      batch.AddTarget<PackedBatch::Ints>(field::kLabels, {.per_row = 1});
  for (const Example& example : examples) labels.push_back(example.label);
}

}  // namespace rankfold
