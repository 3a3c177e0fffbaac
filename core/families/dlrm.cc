// The recommender DLRM (arXiv 1906.00091).

#include <algorithm>
#include <span>

#include "absl/strings/str_cat.h"
#include "core/families/family.h"

namespace rankfold {
namespace {

Preset DlrmPreset(std::string_view name, int width, std::vector<int> bottom,
                  std::vector<int> top, int linear_rank, int embedding_rank,
                  int batch_size) {
  return {.name = name,
          .width = width,
          .bottom_layers = std::move(bottom),
          .top_layers = std::move(top),
          .linear_rank = linear_rank,
          .embedding_rank = embedding_rank,
          // The width is that of the tables, and the layers are far wider.
          .update_rank = 32,
          .learning_rate = 1e-3,
          .rate_suits_pretrained = true,
          .embedding_rate_scale = 1,
          .batch_size = batch_size};
}

// Through the `hidden` sizes, from `inputs` to `outputs`.
std::vector<Matrix> Layers(const char* prefix, int64_t inputs,
                           std::span<const int> hidden, int64_t outputs) {
  std::vector<Matrix> layers;
  for (size_t i = 0; i <= hidden.size(); ++i) {
    const int64_t size = i < hidden.size() ? hidden[i] : outputs;
    const Matrix layer = Matrix::Linear(absl::StrCat(prefix, i), inputs, size);
    layers.push_back(
        std::min(inputs, size) >= 128
            ? layer
            : layer.KeptDense(Matrix::Choice::kOnRequest, "it is narrow"));
    inputs = size;
  }
  return layers;
}

class Dlrm : public Family {
 public:
  Dlrm()
      : Family({.heads = {HeadKind::kTabular},
                .keys = {"bottom_layers", "top_layers"},
                .presets = {DlrmPreset("dlrm-small", 16, {64}, {256, 128}, 16,
                                       8, 128),
                            DlrmPreset("dlrm-large", 128, {512, 256},
                                       {512, 256}, 32, 32, 10000)},
                .in_transformers = false}) {}

  void Resolve(const Preset& preset, v1::JobSpec& spec,
               SpecChecks& checks) const override {
    const auto sizes = [&](const char* field, auto& layers,
                           std::span<const int> usual) {
      if (layers.empty()) layers.Assign(usual.begin(), usual.end());
      checks.RefuseIf(layers.size() > 16, field, "give at most 16 sizes");
      for (const int size : layers) checks.Whole(field, size, 1, 16384);
    };
    v1::ModelSpec& model = *spec.mutable_model();
    sizes("model.bottom_layers", *model.mutable_bottom_layers(),
          preset.bottom_layers);
    sizes("model.top_layers", *model.mutable_top_layers(), preset.top_layers);
    checks.Unused("training.recompute", spec.training().recompute());
  }

  ModelGraph Graph(const v1::Plan& plan, const HeadSpec& spec) const override {
    const v1::ModelSpec& model = plan.spec().model();
    FeatureInteractions body;
    for (const int64_t rows : plan.data().table_rows()) {
      body.tables.push_back(
          Matrix::Embedding(absl::StrCat("tables.", body.tables.size()), rows,
                            model.width())
              .KeptDenseIfSmall());
    }
    if (const int numbers = plan.spec().data().numeric_columns_size()) {
      body.bottom =
          Layers("bottom.", numbers, model.bottom_layers(), model.width());
    }
    // The leading vector, and the product of each pair of vectors.
    const int64_t vectors = std::ssize(body.tables) + 1;
    body.top = Layers("top.", model.width() + vectors * (vectors - 1) / 2,
                      model.top_layers(), 1);
    const Head head{.output = body.top.back().AsOutput(), .binary = true};
    body.top.pop_back();
    return {.width = model.width(), .body = std::move(body), .head = head};
  }

  absl::Status ReadConfig(const ConfigFile& file,
                          StoredConfig& config) const override {
    v1::ModelSpec& model = *config.spec.mutable_model();
    model.set_width(file.json().at("hidden_size"));
    AssignArray(file.json().at("bottom_layers"), model.mutable_bottom_layers());
    AssignArray(file.json().at("top_layers"), model.mutable_top_layers());
    config.head = HeadSpec{HeadKind::kTabular};
    return absl::OkStatus();
  }

  OrderedJson WriteConfig(const v1::Plan& plan, HeadKind head,
                          const SpecialTokens& tokens) const override {
    const v1::ModelSpec& model = plan.spec().model();
    return {{"hidden_size", model.width()},
            {"bottom_layers", JsonArray(model.bottom_layers())},
            {"top_layers", JsonArray(model.top_layers())}};
  }
};

}  // namespace

const Family& DlrmFamily() {
  static const auto* const instance = new Dlrm();
  return *instance;
}

}  // namespace rankfold
