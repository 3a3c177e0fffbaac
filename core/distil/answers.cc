#include "core/distil/answers.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <memory>

#include "core/plan/planned_model.h"
#include "core/plan/teacher.h"
#include "core/tasks/registry.h"

namespace rankfold {
namespace {

using at::Tensor;

std::string Key(std::string_view field) { return std::string(field); }

// Counts the rows that are answered, and their rows of logits.
constexpr char kDone[] = "done";
// The logit of a label that the teacher lacks.
constexpr double kNever = -1e4;

// Of each of the student's labels: its place among the teacher's, or one past.
Tensor LabelPlaces(const v1::Plan& plan) {
  const auto& known = plan.teacher().data().labels();
  std::vector<int64_t> places;
  for (const std::string& label : plan.data().labels()) {
    places.push_back(std::ranges::find(known, label) - known.begin());
  }
  return at::tensor(places);
}

template <typename Values>
void AddField(std::string_view name, const Tensor& values, bool per_token,
              PackedBatch& batch) {
  const int64_t width = values.size(1);
  const auto* first = values.const_data_ptr<typename Values::value_type>();
  batch
      .AddTarget<Values>(
          name, per_token ? PackedBatch::Extent{.per_token =
                                                    static_cast<double>(width)}
                          : PackedBatch::Extent{.per_row = width})
      .assign(first, first + values.numel());
}

}  // namespace

std::vector<Example> InFileOrder(const Corpus& corpus) {
  std::vector<Example> rows(corpus.train.begin(), corpus.train.end());
  std::ranges::sort(rows, {}, &Example::begin);
  return rows;
}

TeacherAnswers::TeacherAnswers(const v1::Plan& plan, NamedTensors& tensors)
    : plan_(plan), tensors_(tensors) {
  if (!tensors.empty()) return;
  const v1::DataSummary& data = plan.data();
  tensors[kDone] = at::zeros({2}, at::kLong);
  if (HeadOf(plan).kind == HeadKind::kCausalLm) {
    const Shape shape = {data.train_tokens(),
                         std::min(kTopLogits, data.vocabulary_size())};
    tensors[Key(field::kTeacherScores)] = at::zeros(shape);
    tensors[Key(field::kTeacherTokens)] = at::zeros(shape, at::kInt);
    return;
  }
  tensors[Key(field::kTeacherScores)] =
      at::zeros({AnswerRows(data), std::max(data.labels_size(), 1)});
  if (MatchesFeatures(plan)) {
    tensors[Key(field::kTeacherFeatures)] = at::zeros(
        {AnswerRows(data), plan.spec().model().width()}, at::kBFloat16);
  }
}

int64_t TeacherAnswers::rows() const {
  return tensors_.at(kDone)[0].item<int64_t>();
}

void TeacherAnswers::Append(int64_t rows, const LazyLogits& logits) {
  auto* done = tensors_.at(kDone).mutable_data_ptr<int64_t>();
  done[0] += rows;
  if (!logits.features.defined()) return;
  const int64_t count = logits.features.size(0);
  const int64_t at = std::exchange(done[1], done[1] + count);
  if (tensors_.contains(Key(field::kTeacherTokens))) {
    return AppendTopTokens(at, logits);
  }
  Tensor scores = logits.Form().cpu();
  if (!plan_.data().labels().empty()) {
    scores = at::constant_pad_nd(scores, {0, 1}, kNever)
                 .index_select(1, LabelPlaces(plan_));
  }
  tensors_.at(Key(field::kTeacherScores)).narrow(0, at, count).copy_(scores);
  if (tensors_.contains(Key(field::kTeacherFeatures))) {
    tensors_.at(Key(field::kTeacherFeatures))
        .narrow(0, at, count)
        .copy_(logits.features);
  }
}

void TeacherAnswers::AppendTopTokens(int64_t at, const LazyLogits& logits) {
  const Tensor& tokens = tensors_.at(Key(field::kTeacherTokens));
  for (int64_t begin = 0; begin < logits.features.size(0);
       begin += logits.Chunk()) {
    // The teacher's table may have spare rows that the student's lacks.
    const auto [shares, ids] = logits.FormChunk(begin)
                                   .softmax(1)
                                   .slice(1, 0, plan_.data().vocabulary_size())
                                   .topk(tokens.size(1), 1);
    tensors_.at(Key(field::kTeacherScores))
        .narrow(0, at + begin, ids.size(0))
        .copy_(shares);
    tokens.narrow(0, at + begin, ids.size(0)).copy_(ids);
  }
}

Corpus WithAnswers(Corpus corpus, const NamedTensors& answers) {
  const Task& task = TaskOf(corpus.info.task());
  const bool per_token = answers.contains(Key(field::kTeacherTokens)) ||
                         corpus.info.summary().has_train_words();
  // Where each row's tokens begin, and where its answers end.
  const auto places =
      std::make_shared<std::vector<std::pair<int64_t, int64_t>>>();
  int64_t next = 0;
  for (const Example& row : InFileOrder(corpus)) {
    next += task.AnswersIn(corpus, row);
    places->emplace_back(row.begin, next);
  }
  corpus.add_targets = [&task, tokens = Corpus{corpus.tokens}, places, answers,
                        per_token](std::span<const Example> rows,
                                   PackedBatch& batch) {
    std::vector<int64_t> wanted;
    for (const Example& row : rows) {
      // A row may be the end of one that was answered.
      const int64_t end = std::prev(std::ranges::upper_bound(
                                        *places, row.begin, {},
                                        &std::pair<int64_t, int64_t>::first))
                              ->second;
      for (int64_t i = end - task.AnswersIn(tokens, row); i < end; ++i) {
        wanted.push_back(i);
      }
    }
    for (const auto& [name, all] : answers) {
      if (name == kDone) continue;
      const Tensor own = all.index_select(0, at::tensor(wanted));
      if (own.is_floating_point()) {
        AddField<PackedBatch::Reals>(name, own.to(at::kFloat), per_token,
                                     batch);
      } else {
        AddField<PackedBatch::Ints>(name, own.to(at::kLong), per_token, batch);
      }
    }
  };
  return corpus;
}

double FeatureVariance(const NamedTensors& answers) {
  const auto found = answers.find(Key(field::kTeacherFeatures));
  if (found == answers.end()) return 0;
  // Rows from all over the file, which may be sorted.
  const Tensor& all = found->second;
  const Tensor sample =
      all.slice(0, 0, std::nullopt, all.size(0) / 2048 + 1).to(at::kFloat);
  return std::max((sample - sample.mean(0)).square().mean().item<double>(),
                  1e-4);
}

}  // namespace rankfold
