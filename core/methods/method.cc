#include "core/methods/method.h"

#include <vector>

#include "core/methods/exchange.h"

namespace rankfold {

std::unique_ptr<Linear> Method::MakeLinear(const v1::LayerPlan& plan) {
  return std::make_unique<DenseLinear>(plan, parameters_);
}

std::unique_ptr<Embedding> Method::MakeEmbedding(const v1::LayerPlan& plan) {
  return MakeDenseEmbedding(plan, parameters_);
}

at::Tensor Method::Differentiate(size_t passes, PassLoss loss_of) {
  at::Tensor sum;
  for (size_t pass = 0; pass < passes; ++pass) {
    const at::Tensor loss = loss_of(pass);
    loss.backward();
    sum = pass == 0 ? loss.detach() : sum.add(loss.detach());
  }
  return sum;
}

void Method::AllReduce(const at::Tensor& loss, const at::Tensor& targets) {
  std::vector<at::Tensor> tensors = {loss};
  for (const ParameterGroup& group : parameters_.groups()) {
    tensors.push_back(group.gradients);
  }
  for (const Parameter& parameter : parameters_.all()) {
    if (parameter.role == Role::kProjected) {
      tensors.push_back(parameter.value.grad());
    }
  }
  Average(*replicas_, tensors, targets);
}

NamedTensors Method::Export() const {
  NamedTensors tensors;
  for (const Parameter& parameter : parameters_.all()) {
    if (!IsExported(parameter.role)) continue;
    tensors[parameter.name] = parameter.value.detach();
  }
  return tensors;
}

std::unique_ptr<Method> MakeMethod(const MethodSources& sources) {
  const auto kind = sources.plan.spec().method().kind_case();
#define RANKFOLD_METHOD(key, Name) \
  if (kind == v1::MethodSpec::key) return Make##Name(sources);
#include "core/methods/methods.inc"
#undef RANKFOLD_METHOD
  TORCH_CHECK(false, "the plan names no method");
}

void CopyRanks(const LayerRanks& ranks,
               google::protobuf::Map<std::string, v1::RankList>& message) {
  for (const auto& [name, bonds] : ranks) {
    message[name].mutable_bonds()->Assign(bonds.begin(), bonds.end());
  }
}

}  // namespace rankfold
