#include "core/plan/shards.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "common/arithmetic.h"
#include "common/job_states.h"
#include "core/methods/registry.h"
#include "core/tasks/registry.h"

namespace rankfold {
namespace {

// The longest first, each to the lightest shard that has room for a row.
ShardRows ByTokens(std::span<const Example> rows, size_t count) {
  std::vector<Example> sorted(rows.begin(), rows.end());
  std::ranges::stable_sort(sorted, std::greater(), &Example::length);
  const size_t most = CeilDivide(rows.size(), count);
  ShardRows shards(count);
  std::vector<std::pair<bool, int64_t>> full_and_tokens(count);
  for (const Example& row : sorted) {
    const auto lightest = std::ranges::min_element(full_and_tokens);
    std::vector<Example>& shard = shards[lightest - full_and_tokens.begin()];
    shard.push_back(row);
    *lightest = {shard.size() == most, lightest->second + row.length};
  }
  return shards;
}

ShardRows InOrder(std::span<const Example> rows, size_t count, size_t each) {
  ShardRows shards;
  for (const auto part : MicroBatches(rows, each)) {
    shards.emplace_back(part.begin(), part.end());
  }
  shards.resize(count);
  return shards;
}

int64_t MostTokens(const ShardRows& shards, const v1::JobSpec& spec) {
  int64_t most = 0;
  for (const std::vector<Example>& shard : shards) {
    for (const auto part :
         MicroBatches(shard, spec.training().micro_batch_size())) {
      most = std::max(most, CountTokens(part));
    }
  }
  return most;
}

}  // namespace

ShardRows SplitIntoShards(std::span<const Example> rows,
                          const v1::JobSpec& spec) {
  const int count = ReplicasOf(spec);
  return count == 1 || HeadsOf(spec)
             ? InOrder(rows, count, spec.training().batch_size() / count)
             : ByTokens(rows, count);
}

Shard PackShard(const Corpus& corpus, std::span<const Example> rows,
                const v1::JobSpec& spec, int64_t step, int replica) {
  const int64_t seed = spec.training().seed();
  const size_t size = spec.training().micro_batch_size();
  const ShardRows shards = SplitIntoShards(rows, spec);
  Shard own{.most_tokens = MostTokens(shards, spec)};
  for (const auto part : MicroBatches(shards[replica], size)) {
    own.micro_batches.push_back(Pack(corpus, part, seed, step));
  }
  const size_t most_rows =
      std::ranges::max_element(shards, {}, &std::vector<Example>::size)->size();
  while (own.micro_batches.size() * size < most_rows) {
    own.micro_batches.emplace_back(Pack(corpus, rows.first(1), seed, step))
        .IgnoreTargets();
  }
  return own;
}

int64_t LargestBatch(const Corpus& corpus, const v1::JobSpec& spec) {
  const v1::TrainingSpec& training = spec.training();
  constexpr int64_t kMostRows = 2'000'000;
  BatchSchedule schedule(corpus, training);
  int64_t steps =
      schedule.steps_per_epoch() *
      (training.has_epochs() ? std::min(training.epochs(), 10) : 10);
  if (training.has_max_steps()) steps = std::min(steps, training.max_steps());
  int64_t largest = 0;
  for (int64_t step = 0;
       step < std::min(steps, kMostRows / training.batch_size()); ++step) {
    largest = std::max(
        largest,
        MostTokens(SplitIntoShards(schedule.RowsOf(step), spec), spec));
  }
  for (const Example& row : corpus.eval) {
    largest = std::max<int64_t>(largest, row.length);
  }
  // With nothing to train on, only evaluation has batches.
  if (!corpus.train.empty()) return largest;
  return std::max(largest,
                  CountTokens(corpus.eval.first(std::min<size_t>(
                      corpus.eval.size(), training.micro_batch_size()))));
}

}  // namespace rankfold
