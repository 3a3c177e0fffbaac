// LoRA (arXiv 2106.09685): one adapter for each matrix, merged after the last
// step.

#include <ATen/TensorOperators.h>

#include <vector>

#include "core/methods/common/adapter.h"
#include "core/methods/common/folding.h"

namespace rankfold {
namespace {

class Lora : public FoldingMethod {
 public:
  Lora(const v1::Plan& plan, Parameters& parameters)
      : FoldingMethod(plan, parameters, Role::kFrozen, plan.total_steps()),
        scale_(plan.spec().method().lora().alpha() /
               plan.spec().method().lora().rank()) {}

  Change InPass(size_t layer) const override {
    return {ValueOf(adapters_[layer].up) * scale_,
            ValueOf(adapters_[layer].down)};
  }

 private:
  void AddLayer(const v1::LayerPlan& layer, size_t index) override {
    adapters_.emplace_back(
        layer, layer.name(),
        GeneratorFor(plan().spec().training().seed(), 0, index), parameters());
  }

  Change ToFold(size_t layer) const override { return InPass(layer); }

  void Folded(size_t layer) override {
    const StoredWeights up = adapters_[layer].up->Stored();
    up.Write(up.Read() * 0);
  }

  double scale_;
  std::vector<Adapter> adapters_;
};

}  // namespace

std::unique_ptr<Method> MakeLora(const MethodSources& sources) {
  return std::make_unique<Lora>(sources.plan, sources.parameters);
}

}  // namespace rankfold
