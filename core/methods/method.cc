#include "core/methods/method.h"

#include "core/methods/comera.h"

namespace rankfold {

std::unique_ptr<Linear> Method::MakeLinear(const v1::LayerPlan& plan) {
  return MakeDenseLinear(plan, parameters_);
}

std::unique_ptr<Embedding> Method::MakeEmbedding(const v1::LayerPlan& plan) {
  return MakeDenseEmbedding(plan, parameters_);
}

NamedTensors Method::Export() const {
  NamedTensors tensors;
  for (const Parameter& parameter : parameters_.all()) {
    if (parameter.role == Role::kGate) continue;
    tensors[parameter.name] = parameter.value.detach();
  }
  return tensors;
}

std::unique_ptr<Method> MakeMethod(const v1::Plan& plan, Parameters& parameters,
                                   const Kernels& kernels) {
  switch (plan.spec().method().kind_case()) {
    case v1::MethodSpec::kComera:
      return std::make_unique<Comera>(plan, parameters, kernels);
    case v1::MethodSpec::kDense:
      return std::make_unique<Method>(parameters);
    case v1::MethodSpec::KIND_NOT_SET:
      break;
  }
  TORCH_CHECK(false, "the plan names no method");
}

void CopyRanks(const LayerRanks& ranks,
               google::protobuf::Map<std::string, v1::RankList>& message) {
  for (const auto& [name, bonds] : ranks) {
    message[name].mutable_bonds()->Assign(bonds.begin(), bonds.end());
  }
}

}  // namespace rankfold
