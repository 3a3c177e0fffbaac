#include "core/data/batches.h"

#include <algorithm>

#include "common/hash.h"

namespace rankfold {

void PackedBatch::PadTo(size_t rows, size_t tokens) {
  for (auto* column : {&ids, &positions, &types, &keys}) column->resize(tokens);
  offsets.resize(rows + 1, offsets.back());
  labels.resize(rows, kNoLabel);
}

PackedBatch Pack(const Corpus& corpus, std::span<const Example> examples,
                 int64_t seed, int64_t step) {
  PackedBatch batch;
  for (const Example& example : examples) {
    const uint64_t row_key = Combine(Combine(seed, step), example.hash);
    for (int position = 0; position < example.length; ++position) {
      batch.ids.push_back(corpus.tokens[example.begin + position]);
      batch.positions.push_back(position);
      batch.types.push_back(position < example.first_length ? 0 : 1);
      batch.keys.push_back(
          static_cast<int64_t>(Combine(row_key, position) >> 32));
    }
    batch.offsets.push_back(std::ssize(batch.ids));
    batch.labels.push_back(example.label);
  }
  return batch;
}

BatchSchedule::BatchSchedule(const Corpus& corpus,
                             const v1::TrainingSpec& training)
    : corpus_(corpus),
      seed_(training.seed()),
      batch_size_(training.batch_size()),
      steps_per_epoch_((std::ssize(corpus.train) + batch_size_ - 1) /
                       batch_size_) {}

std::span<const Example> BatchSchedule::RowsOf(int64_t step) {
  if (step / steps_per_epoch_ != epoch_) {
    epoch_ = step / steps_per_epoch_;
    shuffled_ = corpus_.train;
    // std::shuffle differs between standard libraries.
    const uint64_t key = Combine(seed_, epoch_);
    for (size_t i = shuffled_.size(); i > 1; --i) {
      std::swap(shuffled_[i - 1], shuffled_[Combine(key, i) % i]);
    }
  }
  const int64_t begin = step % steps_per_epoch_ * batch_size_;
  return std::span(shuffled_).subspan(
      begin, std::min(batch_size_, std::ssize(shuffled_) - begin));
}

int64_t CountTokens(std::span<const Example> examples) {
  int64_t tokens = 0;
  for (const Example& example : examples) tokens += example.length;
  return tokens;
}

std::span<const Example> LeadingRows(std::span<const Example> rows,
                                     int64_t tokens) {
  size_t count = 0;
  for (; count < rows.size(); ++count) {
    tokens -= rows[count].length;
    if (tokens < 0 && count > 0) break;
  }
  return rows.first(count);
}

int64_t LargestBatch(const Corpus& corpus, const v1::TrainingSpec& training) {
  BatchSchedule schedule(corpus, training);
  int64_t steps =
      schedule.steps_per_epoch() *
      (training.has_epochs() ? std::min(training.epochs(), 10) : 10);
  if (training.has_max_steps()) steps = std::min(steps, training.max_steps());
  int64_t largest = 0;
  for (int64_t step = 0; step < steps; ++step) {
    largest = std::max(largest, CountTokens(schedule.RowsOf(step)));
  }
  for (const Example& row : corpus.eval) {
    largest = std::max<int64_t>(largest, row.length);
  }
  return largest;
}

}  // namespace rankfold
