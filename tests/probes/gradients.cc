// gradients MODEL_DIR SPEC OUT: loads a model as a job with that spec would,
// and reads a batch's fields as JSON. Writes its logits and every gradient as
// safetensors.

#include <ATen/ops/tensor.h>

#include <iostream>

#include "common/spec_files.h"
#include "core/infer/network.h"
#include "core/io/export.h"
#include "core/io/import.h"
#include "core/plan/warm_start.h"
#include "core/tasks/registry.h"
#include "nlohmann/json.hpp"
#include "tests/support/plans.h"

int main(int argc, char** argv) {
  using namespace rankfold;  // NOLINT(google-build-using-namespace)
  if (argc != 4) return 2;
  Pretrained::Files files;
  for (const auto& entry : std::filesystem::directory_iterator(argv[1])) {
    if (IsModelFile(entry.path().filename().native())) {
      files[entry.path().filename()] = entry.path();
    }
  }
  const Pretrained model = Must(Pretrained::Open("model", files));
  auto spec = FromText<v1::JobSpec>(
      std::string(argv[2]) +
      " model { pretrained: 'model' } data { train: 't' }");
  spec.set_task(StoredTask(model.config()).value());
  CHECK_OK(FillFromPretrained(model, spec));
  auto data = FromText<v1::DataSummary>("train_rows: 1");
  data.set_vocabulary_size(model.config().vocabulary_size);
  data.set_pad_id(model.config().tokens.pad.value_or(0));
  data.mutable_labels()->Assign(model.config().output_names.begin(),
                                model.config().output_names.end());
  const v1::Plan plan =
      Must(MakePlan(Must(ResolveSpec(spec, {})), data, &model));
  Network network(plan, FusedKernels());
  Must(ImportModel(model, plan, network.parameters()));
  network.parameters().Pack();

  const auto json = nlohmann::json::parse(std::cin);
  std::vector<std::string> names;
  std::vector<at::Tensor> fields;
  for (const auto& [name, values] : json.items()) {
    names.push_back(name);
    fields.push_back(at::tensor(values.get<std::vector<int64_t>>()));
  }
  const Batch batch = Batch::Split(names, fields).front();
  const LazyLogits logits = network.Forward(batch, /*training=*/false);
  NamedTensors tensors = {{"logits", logits.Form()}};
  FusedKernels().CrossEntropy(logits, batch[field::kLabels]).backward();
  for (const Parameter& parameter : network.parameters().all()) {
    tensors[parameter.name] = parameter.value.grad();
  }
  CHECK_OK(WriteSafetensors(tensors, argv[3]));
}
