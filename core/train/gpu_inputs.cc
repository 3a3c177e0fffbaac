#include "core/train/gpu_inputs.h"

#include <algorithm>
#include <iterator>

#include "common/hash.h"
#include "core/nn/batch.h"
#include "core/tasks/registry.h"
#include "kernels/graph/step_runner.h"

namespace rankfold {

std::vector<std::string> FieldsOf(const Corpus& corpus) {
  return Batch::From(Pack(corpus, corpus.train.first(1), 0, 0)).Names();
}

GpuInputs PadForGraph(Shard shard, const v1::Plan& plan) {
  // One capacity for all passes keeps the graphs few. One for all replicas has
  // them warm up together, which their exchanges need.
  int64_t tokens = shard.most_tokens;
  for (const PackedBatch& pass : shard.micro_batches) {
    tokens = std::max(tokens, pass.tokens());
  }
  GpuInputs inputs;
  for (PackedBatch& pass : shard.micro_batches) {
    pass.PadTo(std::min<int64_t>(plan.spec().training().micro_batch_size(),
                                 plan.data().train_rows()),
               Capacity(tokens, plan.data().batch_tokens()));
    std::ranges::copy(Batch::From(pass).Tensors(),
                      std::back_inserter(inputs.tensors));
    if (pass.fields().contains(std::string(field::kDropoutSeeds))) {
      inputs.seed = Combine(inputs.seed, pass.ints(field::kDropoutSeeds)[0]);
    }
  }
  return inputs;
}

}  // namespace rankfold
