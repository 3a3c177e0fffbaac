#include "core/io/import.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/spec_files.h"
#include "common/status.h"
#include "core/io/rounding.h"
#include "core/layers/decomposition.h"
#include "core/plan/planned_model.h"
#include "core/schema/model_size.h"

namespace rankfold {
namespace {

using at::Tensor;

double Relative(double lost, double whole) {
  return whole > 0 ? std::sqrt(lost / whole) : 0;
}

// A new id starts as the unknown one, which is what it was to the model so far.
Tensor WithRows(const Tensor& table, int64_t axis, int64_t rows) {
  if (table.size(axis) >= rows) return table;
  Shape added = table.sizes().vec();
  added[axis] = rows - added[axis];
  return at::cat({table, table.narrow(axis, 0, 1).expand(added)}, axis);
}

class Importer {
 public:
  Importer(const Pretrained& model, const v1::Plan& plan,
           const Parameters& parameters, const ImportOptions& options)
      : model_(model),
        plan_(plan),
        options_(options),
        head_(GraphOf(plan).head),
        transposed_(GraphOf(plan).TransposedWeights()) {
    for (const Parameter& parameter : parameters.all()) {
      if (IsExported(parameter.role)) {
        unfilled_[parameter.name] = parameter.Stored();
      }
    }
  }

  absl::StatusOr<v1::WarmStart> Run() && {
    *report_.mutable_new_tensors() = plan_.new_tensors();
    for (const v1::LayerPlan& layer : plan_.layers()) {
      if (!IsNew(layer.name() + ".weight")) ImportLayer(layer);
    }
    for (const auto& [name, value] : unfilled_) {
      if (!IsNew(name) &&
          !IsNew(name.substr(0, name.rfind(".cores.")) + ".weight")) {
        // A position table may be trimmed.
        const Tensor stored = Read(name).narrow(0, 0, value.values.size(0));
        value.Write(lost_means_.contains(name) ? stored + lost_means_[name]
                                               : stored);
      }
    }
    if (!report_.layer_errors().empty()) {
      report_.set_decomposition_error(Relative(lost_, whole_));
    }
    RETURN_IF_ERROR(fault_);
    return std::move(report_);
  }

 private:
  bool IsNew(const std::string& name) const {
    return std::ranges::count(plan_.new_tensors(), name) > 0;
  }

  Tensor Read(const std::string& name) {
    const StoredTensor* stored = model_.Find(name);
    TORCH_CHECK(stored != nullptr, "the pretrained model lacks ", name);
    Tensor values = ReadTensor(*stored);
    if (transposed_.contains(name)) values = values.t();
    if (const auto change = model_.ChangeOf(name)) {
      values.addmm_(ReadTensor(change->up), ReadTensor(change->down));
    }
    if (values.sum().isfinite().item<bool>()) return Unscaled(name, values);
    fault_.Update(FieldError(
        "model.pretrained",
        absl::StrCat("its ", name,
                     " has values that are not finite; choose another model"),
        "INVALID_DATA"));
    return values.zero_();
  }

  // Takes the head's scale and shift out of a stored output layer.
  Tensor Unscaled(const std::string& name, const Tensor& values) const {
    if (!head_.IsScaled() || !name.starts_with(head_.output->name + ".")) {
      return values;
    }
    return (values - (name.ends_with(".bias") ? head_.output_shift : 0)) /
           head_.output_scale;
  }

  void Fill(const std::string& name, const Tensor& value) {
    unfilled_.extract(name).mapped().Write(value);
  }

  Decomposition DecomposeLayer(const v1::LayerPlan& layer,
                               const Tensor& matrix) {
    if (!options_.statistics) return Decompose(layer, matrix);
    const LayerStatistics statistics = options_.statistics(layer);
    Decomposition made = DecomposeWeighted(layer, matrix, statistics);
    if (statistics.mean.defined()) {
      lost_means_[layer.name() + ".bias"] =
          statistics.mean.matmul(matrix - Expand(layer, made.cores));
    }
    return made;
  }

  void ImportLayer(const v1::LayerPlan& layer) {
    const auto found = model_.tensorised().find(layer.name());
    const v1::LayerPlan* stored =
        found == model_.tensorised().end() ? nullptr : &found->second;
    std::vector<Tensor> cores;
    for (int k = 0; stored != nullptr && k <= stored->ranks_size(); ++k) {
      cores.push_back(Read(CoreName(layer.name(), k)));
    }
    const auto transposed = [&](const Tensor& matrix) {
      return layer.embedding() ? matrix : matrix.t();
    };
    const bool trimmed = layer.embedding() && !options_.original_ids.empty();
    const auto matrix = [&] {
      const Tensor whole = stored == nullptr
                               ? transposed(Read(layer.name() + ".weight"))
                               : Expand(*stored, cores);
      return trimmed ? whole.index_select(0, at::tensor(at::ArrayRef(
                                                 options_.original_ids.data(),
                                                 options_.original_ids.size())))
                     : WithRows(whole, 0, layer.rows());
    };
    if (layer.format() == v1::LayerPlan::FORMAT_DENSE) {
      Fill(layer.name() + ".weight", transposed(matrix()));
      return;
    }
    const bool same_modes = !trimmed && model_.HasModesOf(layer);
    if (same_modes) cores[0] = WithRows(cores[0], 1, layer.row_modes(0));
    if (!same_modes || !std::ranges::equal(stored->ranks(), layer.ranks())) {
      const Decomposition made = same_modes ? ChangeRanks(layer, cores)
                                            : DecomposeLayer(layer, matrix());
      (*report_.mutable_layer_errors())[layer.name()] =
          Relative(made.lost, made.whole);
      lost_ += made.lost;
      whole_ += made.whole;
      cores = made.cores;
    }
    for (size_t k = 0; k < cores.size(); ++k) {
      Fill(CoreName(layer.name(), k), cores[k]);
    }
  }

  const Pretrained& model_;
  const v1::Plan& plan_;
  const ImportOptions& options_;
  const Head head_;
  const std::set<std::string> transposed_;
  std::map<std::string, StoredWeights> unfilled_;
  // What the decompositions lost of their layers' mean outputs, by bias.
  NamedTensors lost_means_;
  v1::WarmStart report_;
  absl::Status fault_;
  double lost_ = 0;
  double whole_ = 0;
};

}  // namespace

absl::StatusOr<v1::WarmStart> ImportModel(const Pretrained& model,
                                          const v1::Plan& plan,
                                          const Parameters& parameters,
                                          const ImportOptions& options) {
  return Importer(model, plan, parameters, options).Run();
}

absl::StatusOr<Pretrained> OpenExported(const std::filesystem::path& directory,
                                        const Pretrained::Files& base) {
  Pretrained::Files files = {
      {"config.json", directory / "config.json"},
      {"model.safetensors", directory / "model.safetensors"}};
  for (const auto& [name, path] : base) {
    files[absl::StrCat(kBasePrefix, name)] = path;
  }
  return Pretrained::Open("model", std::move(files));
}

}  // namespace rankfold
