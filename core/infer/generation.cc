#include "core/infer/generation.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "common/status.h"
#include "common/text.h"
#include "core/data/batches.h"
#include "core/infer/predictor.h"
#include "core/plan/planned_model.h"
#include "core/tasks/registry.h"
#include "nlohmann/json.hpp"

namespace rankfold {
namespace {

struct Completion {
  std::vector<int64_t> ids;
  // Whether the model ended it, and not a limit.
  bool stopped = false;
};

class Generator {
 public:
  Generator(Network& network, const Corpus& corpus)
      : network_(network), plan_(network.plan()), corpus_(corpus) {}

  // The first of `rows` whose cache is within the plan, and at least one.
  std::span<const Example> NextRows(std::span<const Example> rows) const {
    rows = LeadingRows(
        rows.first(std::min<size_t>(plan_.spec().training().micro_batch_size(),
                                    rows.size())),
        plan_.data().batch_tokens());
    while (rows.size() > 1 &&
           std::ssize(rows) * CacheLength(rows) > MostCachedTokens(plan_)) {
      rows = rows.first(rows.size() - 1);
    }
    return rows;
  }

  absl::StatusOr<std::vector<Completion>> Complete(
      std::span<const Example> rows,
      absl::FunctionRef<void()> after_token) const {
    std::vector<Completion> completions(rows.size());
    // The rows that have not ended.
    std::vector<size_t> open(rows.size());
    std::iota(open.begin(), open.end(), 0);
    KeyValueCache cache(CacheLength(rows));
    PackedBatch batch = Pack(corpus_, rows, 0, kEvaluation);
    while (true) {
      const auto [best, ids] =
          network_.model()
              .Continue(Batch::From(batch).To(network_.parameters().device()),
                        cache)
              .Form()
              .cpu()
              .max(1);
      after_token();
      if (!best.isfinite().all().item<bool>()) {
        return NonFiniteOutput(rows);
      }
      batch = NoTokens();
      std::vector<int64_t> kept;
      for (int64_t i = 0; i < std::ssize(open); ++i) {
        const int64_t id = ids.const_data_ptr<int64_t>()[i];
        Completion& own = completions[open[i]];
        own.stopped = std::ranges::count(corpus_.info.stop_ids(), id) > 0;
        if (!own.stopped) own.ids.push_back(id);
        const int64_t length = rows[open[i]].length + std::ssize(own.ids);
        if (own.stopped || length == FinalLength(rows[open[i]])) continue;
        AddToken(id, length - 1, batch);
        open[kept.size()] = open[i];
        kept.push_back(i);
      }
      if (kept.empty()) return completions;
      if (kept.size() < open.size()) cache.Keep(kept);
      open.resize(kept.size());
    }
  }

  std::string LineOf(const Example& row, const Completion& completion) const {
    std::string text;
    for (const int64_t id : completion.ids) {
      // A model's table may have spare rows.
      if (id < corpus_.info.token_texts_size()) {
        text += corpus_.info.token_texts(static_cast<int>(id));
      }
    }
    if (corpus_.info.adds_first_space() && text.starts_with(' ')) {
      text.erase(0, 1);
    }
    const nlohmann::ordered_json line = {
        {"line", row.line},
        {"completion", text},
        {"tokens", completion.ids.size()},
        {"finish_reason", completion.stopped ? "stop" : "length"}};
    return PrintableJson(
               line.dump(-1, ' ', false,
                         nlohmann::ordered_json::error_handler_t::replace)) +
           "\n";
  }

 private:
  int64_t FinalLength(const Example& row) const {
    return std::min(row.length + plan_.spec().output().max_new_tokens(),
                    plan_.spec().data().max_length());
  }

  int64_t CacheLength(std::span<const Example> rows) const {
    return FinalLength(std::ranges::max(rows, {}, &Example::length));
  }

  static PackedBatch NoTokens() {
    PackedBatch batch;
    for (const std::string_view name :
         {field::kIds, field::kPositions, field::kDropoutSeeds,
          field::kTargetTokens}) {
      batch.AddInput<PackedBatch::Ints>(name, {.per_token = 1});
    }
    return batch;
  }

  static void AddToken(int64_t id, int64_t position, PackedBatch& batch) {
    batch.ints(field::kIds).push_back(id);
    batch.ints(field::kPositions).push_back(position);
    batch.ints(field::kDropoutSeeds).push_back(0);
    batch.ints(field::kTargetTokens).push_back(batch.tokens());
    batch.AddRow(1);
  }

  Network& network_;
  const v1::Plan& plan_;
  const Corpus& corpus_;
};

}  // namespace

absl::Status WriteAnswers(
    Network& network, const Corpus& corpus,
    absl::FunctionRef<absl::Status(std::string_view)> write,
    absl::FunctionRef<void()> after_token) {
  const c10::NoGradGuard no_gradients;
  const Generator generator(network, corpus);
  network.method().BeforeForward();
  for (std::span<const Example> rest = corpus.eval; !rest.empty();) {
    const std::span<const Example> rows = generator.NextRows(rest);
    rest = rest.subspan(rows.size());
    ASSIGN_OR_RETURN(const std::vector<Completion> completions,
                     generator.Complete(rows, after_token));
    for (size_t i = 0; i < rows.size(); ++i) {
      RETURN_IF_ERROR(write(generator.LineOf(rows[i], completions[i])));
    }
  }
  network.method().AfterForward();
  return absl::OkStatus();
}

}  // namespace rankfold
