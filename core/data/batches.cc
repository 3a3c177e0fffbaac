#include "core/data/batches.h"

#include <algorithm>
#include <bit>

#include "common/arithmetic.h"
#include "common/hash.h"

namespace rankfold {

uint64_t BatchSeed::OfRow(const Example& example) const {
  return Combine(Combine(seed, step), example.hash);
}

// It needs no memory: a Feistel network on the next even number of bits,
// repeated until the result is in range.
uint64_t Shuffled(uint64_t index, uint64_t size, uint64_t key) {
  const int half = (static_cast<int>(std::bit_width(size)) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  do {
    for (uint64_t round = 0; round < 6; ++round) {
      const uint64_t low = index & mask;
      index = low << half |
              ((index >> half) ^ (Mix64(key + (round << 32) + low) & mask));
    }
  } while (index >= size);
  return index;
}

std::vector<std::span<const Example>> MicroBatches(
    std::span<const Example> rows, size_t size) {
  std::vector<std::span<const Example>> parts;
  for (size_t at = 0; at < rows.size(); at += size) {
    parts.push_back(rows.subspan(at, std::min(size, rows.size() - at)));
  }
  return parts;
}

BatchSchedule::BatchSchedule(const Corpus& corpus,
                             const v1::TrainingSpec& training)
    : corpus_(corpus),
      seed_(training.seed()),
      batch_size_(training.batch_size()),
      steps_per_epoch_(CeilDivide(std::ssize(corpus.train), batch_size_)) {}

std::span<const Example> BatchSchedule::RowsOf(int64_t step) {
  const uint64_t key = Combine(seed_, step / steps_per_epoch_);
  const int64_t begin = step % steps_per_epoch_ * batch_size_;
  rows_.clear();
  for (int64_t i = begin;
       i < std::min(begin + batch_size_, std::ssize(corpus_.train)); ++i) {
    rows_.push_back(corpus_.train[Shuffled(i, corpus_.train.size(), key)]);
  }
  return rows_;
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

}  // namespace rankfold
