#ifndef RANKFOLD_CORE_DATA_BATCHES_H_
#define RANKFOLD_CORE_DATA_BATCHES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "core/data/corpus.h"

namespace rankfold {

// The label of a row that only fills a batch up to its capacity.
inline constexpr int64_t kNoLabel = -1;

// Rows laid end to end, with no padding between them.
struct PackedBatch {
  // One entry for each token.
  std::vector<int64_t> ids, positions, types;
  // A 32-bit seed for each token's dropout. It depends on the job's seed, the
  // step, the row and the position, and not on the packing.
  std::vector<int64_t> keys;
  // Row i has the tokens from offsets[i] up to offsets[i + 1].
  std::vector<int64_t> offsets = {0};
  std::vector<int64_t> labels;

  // Adds empty rows and tokens that belong to no row. Neither changes a result.
  void PadTo(size_t rows, size_t tokens);
};

PackedBatch Pack(const Corpus& corpus, std::span<const Example> examples,
                 int64_t seed, int64_t step);

// Deals out the training rows. A step's rows depend only on the seed and the
// step, and the last batch of an epoch may be short.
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
  int64_t epoch_ = -1;
  std::vector<Example> shuffled_;
};

int64_t CountTokens(std::span<const Example> examples);

// The first of `rows` that fit in `tokens`, and at least one.
std::span<const Example> LeadingRows(std::span<const Example> rows,
                                     int64_t tokens);

// The most tokens in a training batch of the first ten epochs, or in one
// evaluation row if that is more.
int64_t LargestBatch(const Corpus& corpus, const v1::TrainingSpec& training);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_BATCHES_H_
