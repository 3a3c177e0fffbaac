// logits DIR SPEC: trains a small model, exports it to DIR, and prints a batch
// with the logits that the trained model gives it.

#include <iostream>

#include "core/io/export.h"
#include "nlohmann/json.hpp"
#include "tests/support/small_job.h"

int main(int argc, char** argv) {
  using namespace rankfold;  // NOLINT(google-build-using-namespace)
  if (argc != 3) return 2;
  const v1::Plan plan = SmallPlan(argv[2]);
  const Corpus corpus = SmallCorpus(200, 16);
  Learner learner(TaskRecipe(plan), FusedKernels());
  TrainSmall(plan, corpus, learner);
  CHECK_OK(ExportModel(plan, learner.method().Export(), corpus.info, argv[1]));
  const PackedBatch batch = Pack(corpus, corpus.eval, 0, 0);
  const at::Tensor logits =
      learner.network().Forward(Batch::From(batch), /*training=*/false).Form();
  const float* first = logits.const_data_ptr<float>();
  std::cout << nlohmann::json{
      {"ids", batch.ints(field::kIds)},
      {"types", batch.ints(field::kTokenTypes)},
      {"offsets", batch.offsets()},
      {"logits", std::vector(first, first + logits.numel())}};
}
