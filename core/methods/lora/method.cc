// LoRA (arXiv 2106.09685): one adapter for each matrix. Unless the job stores
// the adapters alone, they are merged after the last step.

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

  bool ActsAfter(int64_t steps_taken) const override {
    return !plan().has_adapter() && FoldingMethod::ActsAfter(steps_taken);
  }

  NamedTensors Export() const override {
    NamedTensors tensors = FoldingMethod::Export();
    if (!plan().has_adapter()) return tensors;
    std::erase_if(tensors, [&](const auto& tensor) {
      return !StoresWhole(plan(), tensor.first);
    });
    for (size_t layer = 0; layer < adapters_.size(); ++layer) {
      const at::Tensor up =
          Widened(adapters_[layer].up->value.detach()) * scale_;
      const at::Tensor down = Widened(adapters_[layer].down->value.detach());
      const std::string& name = matrices()[layer]->name;
      if (tensors.contains(name)) {
        tensors[name] = Widened(tensors[name]).addmm(up, down);
      } else {
        const std::string owner = name.substr(0, name.rfind('.'));
        tensors[owner + kAdapterUp] = up;
        tensors[owner + kAdapterDown] = down;
      }
    }
    return tensors;
  }

  NamedTensors Snapshot() const override {
    return plan().has_adapter() ? CopiesOnHost(Export())
                                : FoldingMethod::Snapshot();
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
