#ifndef RANKFOLD_CORE_METHODS_METHOD_H_
#define RANKFOLD_CORE_METHODS_METHOD_H_

#include <memory>
#include <string>

#include "core/methods/gradient_rule.h"
#include "core/methods/replica_sync.h"
#include "core/methods/schedule.h"
#include "core/methods/weight_storage.h"
#include "core/schema/model_graph.h"

namespace rankfold {

// The part of a method that needs LibTorch. It lies in FOLDER/method.cc. This
// base class trains full matrices, and a method overrides only what differs.
class Method : public WeightStorage,
               public GradientRule,
               public ReplicaSync,
               public Schedule {
 public:
  explicit Method(Parameters& parameters) : parameters_(parameters) {}

  std::unique_ptr<Linear> MakeLinear(const v1::LayerPlan& plan) override;
  std::unique_ptr<Embedding> MakeEmbedding(const v1::LayerPlan& plan) override;
  NamedTensors Export() const override;

  at::Tensor Differentiate(size_t passes, PassLoss loss_of) override;

  void JoinReplicas(Replicas& replicas) final { replicas_ = &replicas; }
  void AllReduce(const at::Tensor& loss, const at::Tensor& targets) override;

 protected:
  Parameters& parameters() const { return parameters_; }
  // Null if there is only one.
  Replicas* replicas() const { return replicas_; }

 private:
  Parameters& parameters_;
  Replicas* replicas_ = nullptr;
};

// All of these must outlive the method.
struct MethodSources {
  const v1::Plan& plan;
  const ModelGraph& graph;
  Parameters& parameters;
  const Kernels& kernels;
};

#define RANKFOLD_METHOD(key, Name) \
  std::unique_ptr<Method> Make##Name(const MethodSources& sources);
#include "core/methods/methods.inc"
#undef RANKFOLD_METHOD

// The one that the plan names.
std::unique_ptr<Method> MakeMethod(const MethodSources& sources);

void CopyRanks(const LayerRanks& ranks,
               google::protobuf::Map<std::string, v1::RankList>& message);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_METHODS_METHOD_H_
