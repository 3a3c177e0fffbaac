#include "core/plan/trimming.h"

#include <algorithm>
#include <cmath>

#include "core/families/registry.h"
#include "core/methods/registry.h"
#include "core/plan/planned_model.h"
#include "core/schema/arithmetic.h"
#include "core/schema/weight_formats.h"

namespace rankfold {
namespace {

// About what is left for the blocks' cores.
constexpr double kShareOfBlocks = 0.65;
// Dropping a block loses more than lower ranks do, so it is the last resort.
constexpr double kLeastBlockRank = 10;
// A product's kernel works on 16 columns at once, so lower ranks save little
// time.
constexpr double kLeastFastRank = 16;
// The vocabulary gets a token for so many weights.
constexpr double kWeightsPerToken = 250;

int ReservedPositions(const v1::JobSpec& spec) {
  return FamilyOf(spec.model()).traits().reserved_positions;
}

}  // namespace

void TrimToBudget(const v1::JobSpec& written, v1::JobSpec& spec) {
  v1::ModelSpec& model = *spec.mutable_model();
  v1::DataSpec& data = *spec.mutable_data();
  if (!written.model().has_positions()) {
    if (written.data().has_max_length()) {
      model.set_positions(static_cast<int>(std::min<int64_t>(
          model.positions(),
          int64_t{data.max_length()} + ReservedPositions(spec))));
    } else if (data.tokenizer().empty()) {
      model.clear_positions();
    }
  }
  const auto speedup = RulesOf(spec).TargetSpeedup(spec.method());
  if (speedup && !written.model().has_blocks()) {
    const int whole = model.blocks();
    while (model.blocks() > 1 &&
           AffordableRank(model, whole, *speedup) < kLeastFastRank) {
      model.set_blocks(model.blocks() - 1);
    }
  }
  const std::optional<int64_t> bytes = RulesOf(spec).TargetBytes(spec.method());
  if (!bytes) return;
  const double weights =
      static_cast<double>(*bytes) / BytesPerWeight(spec.output().weights());
  if (!written.model().has_blocks()) {
    const double affordable =
        kShareOfBlocks * weights / kLeastBlockRank /
        static_cast<double>(std::max<int64_t>(EntriesPerRank(model), 1));
    model.set_blocks(static_cast<int>(std::min<double>(
        std::max(std::floor(affordable), 1.0), model.blocks())));
  }
  if (data.tokenizer().empty()) {
    SET_DEFAULT(
        data, vocabulary_size,
        static_cast<int>(std::clamp(weights / kWeightsPerToken, 1e3, 1e6)));
  }
}

void CompleteTrimming(const Pretrained& model, v1::Plan& plan) {
  const v1::ModelSpec& whole = model.config().spec.model();
  if (!whole.has_blocks()) return;
  v1::JobSpec& spec = *plan.mutable_spec();
  v1::ModelSpec& own = *spec.mutable_model();
  SET_DEFAULT(own, positions,
              spec.data().max_length() + ReservedPositions(spec));
  if (own.blocks() == whole.blocks() && own.positions() == whole.positions() &&
      plan.data().vocabulary_size() == model.config().vocabulary_size) {
    return;
  }
  v1::Untrimmed& sizes = *plan.mutable_untrimmed();
  sizes.set_blocks(whole.blocks());
  sizes.set_positions(whole.positions());
  sizes.set_vocabulary_size(model.config().vocabulary_size);
  sizes.set_parameters(UntrimmedPlan(plan).size().parameters());
}

v1::Plan UntrimmedPlan(v1::Plan plan) {
  if (plan.has_untrimmed()) {
    const v1::Untrimmed& sizes = plan.untrimmed();
    plan.mutable_spec()->mutable_model()->set_blocks(sizes.blocks());
    plan.mutable_spec()->mutable_model()->set_positions(sizes.positions());
    plan.mutable_data()->set_vocabulary_size(sizes.vocabulary_size());
  }
  return DensePlan(std::move(plan));
}

}  // namespace rankfold
