#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "core/data/tags.h"
#include "core/data/words.h"
#include "core/tasks/common/class_tally.h"
#include "core/tasks/common/cross_entropy.h"
#include "core/tasks/token_classification/window.h"
#include "nlohmann/json.hpp"

namespace rankfold {
namespace {

using Tags = std::vector<std::string>;

Tags LabelsOf(const internal::CorpusInfo& info) {
  return {info.summary().labels().begin(), info.summary().labels().end()};
}

// The words' figures, and in their place the entities' if the tags mark any.
class TagMetrics : public ClassMetrics {
 public:
  explicit TagMetrics(const internal::CorpusInfo& info)
      : ClassMetrics(info), labels_(LabelsOf(info)) {}

  void Add(const ScoredBatch& scored) override {
    ClassMetrics::Add(scored);
    const std::vector<Outcome> outcomes = Outcomes(scored);
    auto outcome = outcomes.begin();
    for (const Example& row : scored.rows) {
      const Window window = Window::Of(scored.corpus, row);
      // A row's windows come in any order.
      std::vector<Answer>& answers = rows_[row.line];
      answers.resize(
          std::max(answers.size(), window.first_word + window.words.size()));
      for (size_t i = 0; i < window.words.size(); ++i) {
        answers[window.first_word + i] = {
            window.words[i].tag, static_cast<int32_t>(outcome++->predicted)};
      }
    }
  }

  void Report(v1::Evaluation& evaluation) const override {
    ClassMetrics::Report(evaluation);
    if (!MarkEntities(labels_)) return;
    std::set<std::string> distinct;
    for (const Entity& entity : EntitiesOf(labels_)) {
      distinct.insert(entity.type);
    }
    const Tags types(distinct.begin(), distinct.end());
    ClassTally tally(types);
    const auto place = [&](const Entity& entity) {
      return std::ranges::lower_bound(types, entity.type) - types.begin();
    };
    for (const auto& [line, answers] : rows_) {
      const std::vector<Entity> truths = EntitiesIn(answers, &Answer::truth);
      const std::vector<Entity> found = EntitiesIn(answers, &Answer::predicted);
      for (const Entity& entity : truths) {
        tally.AddDecision(place(entity), true,
                          std::ranges::binary_search(found, entity));
      }
      for (const Entity& entity : found) {
        if (!std::ranges::binary_search(truths, entity)) {
          tally.AddDecision(place(entity), false, true);
        }
      }
    }
    v1::Evaluation whole;
    tally.Report(whole);
    evaluation.set_entity_f1(whole.micro_f1());
    evaluation.set_macro_f1(whole.macro_f1());
    evaluation.clear_micro_f1();
    *evaluation.mutable_classes() = whole.classes();
  }

 private:
  // Negative for a word whose window is not among the rows.
  struct Answer {
    int32_t truth = -1, predicted = -1;
  };

  std::vector<Entity> EntitiesIn(const std::vector<Answer>& answers,
                                 int32_t Answer::* side) const {
    Tags tags;
    for (const Answer& answer : answers) {
      tags.push_back(answer.*side < 0 ? "O" : labels_[answer.*side]);
    }
    return EntitiesOf(tags);
  }

  Tags labels_;
  // By line.
  std::map<int32_t, std::vector<Answer>> rows_;
};

// Each row's entities, or its words if the tags mark none.
class SpanFormatter : public PredictionFormatter {
 public:
  explicit SpanFormatter(const internal::CorpusInfo& info)
      : labels_(LabelsOf(info)), entities_(MarkEntities(labels_)) {}

  std::string Add(const ScoredBatch& scored) override {
    const std::vector<Outcome> outcomes = Outcomes(scored);
    auto outcome = outcomes.begin();
    std::string lines;
    for (const Example& example : scored.rows) {
      Window window = Window::Of(scored.corpus, example);
      const size_t count = window.words.size();
      if (window.first_word == 0) {
        lines += Finish();
        row_ = std::move(window);
        line_ = example.line;
      } else {
        row_.words.insert(row_.words.end(), window.words.begin(),
                          window.words.end());
      }
      for (size_t i = 0; i < count; ++i, ++outcome) {
        tags_.push_back(labels_[outcome->predicted]);
        probabilities_.push_back(outcome->probability);
      }
    }
    return lines;
  }

  std::string Finish() override {
    if (line_ == 0) return "";
    std::vector<Entity> spans =
        entities_ ? EntitiesOf(tags_) : std::vector<Entity>();
    for (size_t i = 0; !entities_ && i < tags_.size(); ++i) {
      spans.push_back({i, i + 1, tags_[i]});
    }
    Prediction line = {{"line", std::exchange(line_, 0)},
                       {"entities", Describe(spans)}};
    if (row_.given_words) line["tags"] = tags_;
    tags_.clear();
    probabilities_.clear();
    return FinishLine(std::move(line), {});
  }

 private:
  Prediction Describe(const std::vector<Entity>& spans) const {
    int64_t bytes = 0;
    int64_t characters = 0;
    // Offsets come in order.
    const auto character_at = [&](int64_t offset) {
      for (; bytes < offset; ++bytes) {
        characters += IsContinuationByte(row_.text[bytes]) ? 0 : 1;
      }
      return characters;
    };
    Prediction all = Prediction::array();
    for (const auto& [first, end, type] : spans) {
      const int32_t from = row_.words[first].begin;
      const int32_t to = row_.words[end - 1].end;
      double sum = 0;
      for (size_t i = first; i < end; ++i) sum += probabilities_[i];
      all.push_back({{"label", type},
                     {"start", character_at(from)},
                     {"end", character_at(to)},
                     {"text", row_.text.substr(from, to - from)},
                     {"score", sum / static_cast<double>(end - first)}});
    }
    return all;
  }

  const Tags labels_;
  const bool entities_;
  int line_ = 0;
  // With the words of all its windows so far.
  Window row_;
  Tags tags_;
  std::vector<double> probabilities_;
};

}  // namespace

const TaskRuntime& TokenClassificationRuntime() {
  return RuntimeFrom<CrossEntropyObjective, TagMetrics, SpanFormatter>();
}

}  // namespace rankfold
