// How replicas divide a step's rows. Each works out the same division.

#ifndef RANKFOLD_CORE_PLAN_SHARDS_H_
#define RANKFOLD_CORE_PLAN_SHARDS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "core/data/batches.h"
#include "core/data/packed_batch.h"

namespace rankfold {

using ShardRows = std::vector<std::vector<Example>>;

// A shard for each replica, of at most its part of the rows, rounded up. Their
// tokens are as equal as whole rows allow, except that a method's heads keep
// their own rows. Of a short batch, a shard may be empty.
ShardRows SplitIntoShards(std::span<const Example> rows,
                          const v1::JobSpec& spec);

// One replica's part of a step.
struct Shard {
  // All replicas get as many, if need be with no targets.
  std::vector<PackedBatch> micro_batches;
  // The most tokens in a micro-batch of any replica.
  int64_t most_tokens = 0;
};

Shard PackShard(const Corpus& corpus, std::span<const Example> rows,
                const v1::JobSpec& spec, int64_t step, int replica);

// See DataSummary.batch_tokens.
int64_t LargestBatch(const Corpus& corpus, const v1::JobSpec& spec);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_PLAN_SHARDS_H_
