#include "core/methods/comera/shape_rules.h"

#include <algorithm>
#include <ranges>

#include "common/job_states.h"
#include "common/status.h"
#include "core/methods/common/layer_patterns.h"
#include "core/schema/arithmetic.h"
#include "core/schema/model_size.h"
#include "core/schema/weight_formats.h"

namespace rankfold {
namespace {

constexpr int kMostRank = 512;
// The cores start this many times larger than the target allows, so that
// pruning has a choice.
constexpr double kHeadroom = 1.6;
// Two plain factors are not worth having below these ranks.
constexpr int kLeastPlainRank = 8;
constexpr int kLeastTableRank = 12;
constexpr int64_t kMostPlainIds = 50'000;

// Returns "" for a matrix that is to be tensorised.
std::string WhyDense(const Matrix& matrix, const v1::ComeraSpec& comera,
                     const Pretrained* pretrained) {
  if (matrix.choice == Matrix::Choice::kNever) return matrix.note;
  std::string reason = matrix.note;
  if (pretrained != nullptr && !pretrained->tensorised().empty()) {
    reason = pretrained->tensorised().contains(matrix.name)
                 ? ""
                 : "it is dense in the pretrained model";
  }
  if (const auto chosen = Chosen(comera.layers(), matrix)) {
    return *chosen ? "" : "method.comera.layers leaves it out";
  }
  return reason;
}

// Where the bonds start.
struct Start {
  ShapeOptions linear, embedding;
  // If set, a matrix keeps about this share of its entries, whatever its size.
  std::optional<double> share;
  // Whether a rank is lowered until the cores are smaller than their matrix.
  // A layer that stayed dense could not be pruned.
  bool always_factorises = false;
  // Whether a linear layer gets two plain factors if they are not much larger.
  bool prefers_plain = false;
  // The same for a table with at most this many rows.
  int64_t most_plain_rows = 0;
};

// Two factors train to a lower loss than more cores with as many entries.
bool IsBetterPlain(const Matrix& matrix, const ShapeOptions& options) {
  constexpr double kMostGrowth = 1.25;
  const v1::LayerPlan train =
      PlanTt(matrix.name, matrix.rows, matrix.columns, options);
  if (train.format() == v1::LayerPlan::FORMAT_DENSE) return true;
  int64_t entries = 0;
  for (const Shape& core : CoreShapes(train, train.ranks())) {
    entries += Product(core);
  }
  return static_cast<double>(options.max_rank *
                             (matrix.rows + matrix.columns)) <=
         kMostGrowth * static_cast<double>(entries);
}

v1::LayerPlan Tensorise(const Matrix& matrix, const Start& start) {
  ShapeOptions options = matrix.embedding ? start.embedding : start.linear;
  if (start.prefers_plain && !matrix.embedding &&
      IsBetterPlain(matrix, options)) {
    options.order = 1;
    options.paper_modes = false;
  }
  if (matrix.embedding && matrix.rows <= start.most_plain_rows) {
    options.order = 1;
  }
  if (start.share && options.max_rank == 0) {
    const auto rows = static_cast<double>(matrix.rows);
    const auto columns = static_cast<double>(matrix.columns);
    options.max_rank = std::clamp(
        static_cast<int>(*start.share * rows * columns / (rows + columns)), 1,
        kMostRank);
  }
  while (true) {
    v1::LayerPlan layer = (matrix.embedding ? PlanTtm : PlanTt)(
        matrix.name, matrix.rows, matrix.columns, options);
    if (layer.format() != v1::LayerPlan::FORMAT_DENSE ||
        !start.always_factorises || options.max_rank == 1) {
      return layer;
    }
    options.max_rank = options.max_rank * 15 / 16;
  }
}

class ShapePlanner {
 public:
  ShapePlanner(const PlanSources& sources, const v1::JobSpec& spec)
      : sources_(sources),
        spec_(spec),
        comera_(spec.method().comera()),
        body_(sources.graph.transformer()),
        matrices_(sources.graph.Matrices()) {}

  absl::StatusOr<std::vector<v1::LayerPlan>> Plan() const {
    RETURN_IF_ERROR(
        CheckPatterns(comera_.layers(), "method.comera.layers", matrices_));
    const bool from_budget =
        comera_.has_target_bytes() && !comera_.has_max_rank();
    return Layers(from_budget ? WithinSpeedup(FromBudget()) : FromSpec());
  }

 private:
  // Ranks far above those that the arithmetic allows would only slow training.
  Start WithinSpeedup(Start start) const {
    if (!comera_.has_target_speedup() || !NeedsPlainFactors()) return start;
    const double rank = AffordableRank(
        spec_.model(), sources_.pretrained->config().spec.model().blocks(),
        comera_.target_speedup());
    start.linear.max_rank = std::min(
        start.linear.max_rank,
        std::max({2, comera_.min_rank(), static_cast<int>(kHeadroom * rank)}));
    return start;
  }

  // A trained matrix is near a product of two factors, and far from any small
  // tensor train of more cores.
  bool NeedsPlainFactors() const {
    return body_ != nullptr && sources_.pretrained != nullptr;
  }

  ShapeOptions Options(int rank, int usual_order) const {
    return {.max_rank = rank,
            .order = comera_.has_order() ? comera_.order() : usual_order,
            .paper_modes = sources_.preset.paper_modes};
  }

  Start FromSpec() const {
    const Preset& preset = sources_.preset;
    if (!NeedsPlainFactors()) {
      Start start{Options(comera_.has_max_rank() ? comera_.max_rank()
                                                 : preset.linear_rank,
                          0),
                  Options(comera_.has_embedding_max_rank()
                              ? comera_.embedding_max_rank()
                              : preset.embedding_rank,
                          0)};
      const double kept =
          comera_.has_target_bytes()
              ? std::min(1.0, static_cast<double>(comera_.target_bytes()) /
                                  BytesAt(start))
              : comera_.target_ratio();
      start.prefers_plain = UsesMuon(spec_) && !comera_.has_order() &&
                            kept * start.linear.max_rank >= kLeastPlainRank;
      // In a tensor train, unrelated ids share their parameters.
      if (body_ == nullptr && !comera_.has_order() &&
          !comera_.has_target_bytes() && sources_.pretrained == nullptr &&
          2 * start.embedding.max_rank <= spec_.model().width()) {
        start.most_plain_rows = kMostPlainIds;
      }
      return start;
    }
    const bool language_model =
        body_ != nullptr && (body_->causal || !sources_.graph.head.output);
    return {Options(comera_.max_rank(), 1),
            Options(comera_.embedding_max_rank(), 1),
            language_model ? kLanguageModelStartingShare : kStartingShare};
  }

  Start AtRank(int rank, int order, double entries) const {
    Start start{.linear = Options(rank, order),
                .embedding = Options(std::min(2 * rank, kMostRank), 0),
                .always_factorises = true};
    if (body_ != nullptr) {
      // A table gets up to half of the entries.
      const auto affordable = static_cast<int>(std::clamp<double>(
          entries / 2 / static_cast<double>(body_->words.rows), 1, kMostRank));
      if (NeedsPlainFactors() ||
          (order == 1 && affordable >= kLeastTableRank)) {
        start.embedding = Options(std::min(std::max(rank, 16), affordable), 1);
      }
    }
    if (comera_.has_embedding_max_rank()) {
      start.embedding.max_rank = comera_.embedding_max_rank();
    }
    return start;
  }

  Start FromBudget() const {
    const double target = static_cast<double>(comera_.target_bytes());
    Start usual = FromSpec();
    usual.always_factorises = true;
    // From scratch, the preset's shapes pruned hard beat smaller ones.
    if (!NeedsPlainFactors() && BytesAt(usual) >= target) return usual;
    const double least =
        BytesAt({Options(1, 1), Options(1, NeedsPlainFactors() ? 1 : 0)});
    const double for_cores = kHeadroom * std::max(0.0, target - least);
    const double entries = for_cores / BytesPerWeight(spec_.output().weights());
    const auto highest = [&](int order) {
      const int lowest = std::max(2, comera_.min_rank());
      const auto ranks = std::views::iota(lowest, kMostRank + 1);
      // The first that is large enough, so that no part of the budget is idle.
      return *std::ranges::partition_point(
          ranks.begin(), ranks.end() - 1, [&](int rank) {
            return BytesAt(AtRank(rank, order, entries)) < least + for_cores;
          });
    };
    if (body_ != nullptr) {
      const int rank = highest(1);
      if (NeedsPlainFactors() || rank >= kLeastPlainRank) {
        return AtRank(rank, 1, entries);
      }
    }
    return AtRank(highest(0), 0, entries);
  }

  double BytesAt(const Start& start) const {
    v1::Plan plan;
    *plan.mutable_spec() = spec_;
    for (v1::LayerPlan& layer : Layers(start)) {
      const Matrix& matrix = matrices_[plan.layers_size()];
      layer.set_embedding(matrix.embedding);
      layer.set_bias(matrix.bias);
      *plan.add_layers() = std::move(layer);
    }
    return static_cast<double>(
        MeasureModel(sources_.graph, plan, InitialRanks(plan)).model_bytes());
  }

  // A tensorised model's own cores, unless the spec asks for others.
  std::optional<v1::LayerPlan> Stored(const Matrix& matrix) const {
    const bool given = matrix.embedding ? comera_.has_embedding_max_rank()
                                        : comera_.has_max_rank();
    if (sources_.pretrained == nullptr || given || comera_.has_order()) {
      return std::nullopt;
    }
    const auto& all = sources_.pretrained->tensorised();
    const auto stored = all.find(matrix.name);
    if (stored == all.end()) return std::nullopt;
    v1::LayerPlan layer = Grown(stored->second, matrix.rows);
    if (layer.rows() != matrix.rows || layer.columns() != matrix.columns) {
      return std::nullopt;
    }
    return layer;
  }

  std::vector<v1::LayerPlan> Layers(const Start& start) const {
    std::vector<v1::LayerPlan> layers;
    for (const Matrix& matrix : matrices_) {
      const std::string reason = WhyDense(matrix, comera_, sources_.pretrained);
      if (!reason.empty()) {
        layers.push_back(PlanDense(matrix.name, matrix.rows, matrix.columns));
        layers.back().set_note("stays dense: " + reason);
      } else if (const auto stored = Stored(matrix)) {
        layers.push_back(*stored);
      } else {
        layers.push_back(Tensorise(matrix, start));
      }
    }
    return layers;
  }

  const PlanSources& sources_;
  const v1::JobSpec& spec_;
  const v1::ComeraSpec& comera_;
  // Null for another kind of body.
  const Transformer* body_;
  std::vector<Matrix> matrices_;
};

}  // namespace

absl::StatusOr<std::vector<v1::LayerPlan>> PlanTensorTrains(
    const PlanSources& sources, const v1::JobSpec& spec) {
  return ShapePlanner(sources, spec).Plan();
}

}  // namespace rankfold
