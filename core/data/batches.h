#ifndef RANKFOLD_CORE_DATA_BATCHES_H_
#define RANKFOLD_CORE_DATA_BATCHES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "core/data/corpus.h"
#include "rankfold/v1/spec.pb.h"

namespace rankfold {

// In place of a step: the masks depend on the rows alone, and always hide.
inline constexpr int64_t kEvaluation = -1;

// What a batch's random choices, such as dropout and masks, follow from.
struct BatchSeed {
  uint64_t OfRow(const Example& example) const;

  int64_t seed = 0;
  int64_t step = kEvaluation;
};

// The place of `index` in a permutation of [0, size) that `key` decides.
uint64_t Shuffled(uint64_t index, uint64_t size, uint64_t key);

// A step's rows, in parts of at most `size`.
std::vector<std::span<const Example>> MicroBatches(
    std::span<const Example> rows, size_t size);

// Shuffles the training rows into batches. A step's rows depend only on the
// seed and the step, and the last batch of an epoch may be short.
class BatchSchedule {
 public:
  // `corpus` must outlive this.
  BatchSchedule(const Corpus& corpus, const v1::TrainingSpec& training);

  // `step` counts from 0. The result is valid until the next call.
  std::span<const Example> RowsOf(int64_t step);

  int64_t steps_per_epoch() const { return steps_per_epoch_; }

 private:
  const Corpus& corpus_;
  int64_t seed_;
  int64_t batch_size_;
  int64_t steps_per_epoch_;
  std::vector<Example> rows_;
};

int64_t CountTokens(std::span<const Example> examples);

// The first of `rows` that fit in `tokens`, and at least one.
std::span<const Example> LeadingRows(std::span<const Example> rows,
                                     int64_t tokens);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_BATCHES_H_
