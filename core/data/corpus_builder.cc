#include "core/data/corpus_builder.h"

#include <algorithm>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/hash.h"
#include "common/job_states.h"
#include "common/json.h"
#include "common/text.h"
#include "core/data/batches.h"
#include "core/data/disk_array.h"
#include "core/data/label_warnings.h"
#include "core/data/rows.h"
#include "core/data/split.h"

namespace rankfold {
namespace {

using Write = absl::FunctionRef<absl::Status(std::string_view)>;

double Share(int64_t part, int64_t whole) {
  return whole == 0 ? 0
                    : static_cast<double>(part) / static_cast<double>(whole);
}

class CorpusBuilder {
 public:
  CorpusBuilder(const TaskData& task, v1::JobSpec spec, const InputPaths& paths,
                const Pretrained* pretrained, std::filesystem::path scratch,
                Write write)
      : task_(task),
        format_(task.row_format()),
        spec_(std::move(spec)),
        paths_(paths),
        pretrained_(pretrained),
        scratch_(std::move(scratch)),
        write_(write) {}

  absl::Status Build() {
    RETURN_IF_ERROR(ChooseColumns());
    info_.set_task(spec_.task());
    *info_.mutable_detected() = data();
    if (Trains(spec_)) {
      ASSIGN_OR_RETURN(Split split,
                       Split::Decide(spec_, format_, File(data().train()),
                                     scratch_ / "split"));
      split_.emplace(std::move(split));
    }
    RETURN_IF_ERROR(MakeEncoder());
    ASSIGN_OR_RETURN(auto train,
                     DiskArray<Example>::Create(scratch_ / "train"));
    ASSIGN_OR_RETURN(auto eval, DiskArray<Example>::Create(scratch_ / "eval"));
    int64_t row = 0;
    RETURN_IF_ERROR(Encode(data().train(), [&]() -> auto& {
      return split_->IsHeldOut(row++) ? eval : train;
    }));
    RETURN_IF_ERROR(Encode(data().eval(), [&]() -> auto& { return eval; }));
    ASSIGN_OR_RETURN(const std::span<Example> train_rows, train.Map());
    ASSIGN_OR_RETURN(const std::span<Example> eval_rows, eval.Map());
    if (Trains(spec_)) RETURN_IF_ERROR(PrepareToTrain(train_rows, eval_rows));
    Summarise(train_rows, eval_rows);
    return Finish(train_rows, eval_rows);
  }

 private:
  const v1::DataSpec& data() const { return spec_.data(); }
  v1::DataSummary& summary() { return *info_.mutable_summary(); }
  bool has_classes() const { return format_.label == RowFormat::Label::kClass; }
  InputFile File(const std::string& name) const {
    return {name, paths_.at(name), data().encoding()};
  }

  absl::Status ChooseColumns() {
    if (pretrained_ != nullptr) {
      RETURN_IF_ERROR(
          task_.InheritColumns(*pretrained_, *spec_.mutable_data()));
    }
    const bool given = !data().text_columns().empty();
    if (!Trains(spec_)) {
      const auto& trained = pretrained_->config().spec.data().text_columns();
      if (!given) *spec_.mutable_data()->mutable_text_columns() = trained;
      if (!trained.empty() && trained.size() != data().text_columns_size()) {
        return FieldError(
            "data.text_columns",
            absl::StrCat("the model was trained on ",
                         QuoteList({trained.begin(), trained.end()}),
                         "; name as many"));
      }
    }
    const std::string name = Trains(spec_) ? data().train() : data().eval();
    if (name.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const bool plain, IsPlainText(spec_, format_, File(name)));
    if (plain && given) {
      return FieldError("data.text_columns",
                        absl::StrCat(Quote(name),
                                     " is plain text, and has no such column; "
                                     "remove it, or check the header"));
    }
    if (plain) spec_.mutable_data()->clear_text_columns();
    if (!Trains(spec_) && !given && !data().text_columns().empty()) {
      AllowOtherNames(File(name));
    }
    return DetectColumns(File(name), format_, spec_);
  }

  // A file to score may name its columns as the training file did, or not.
  void AllowOtherNames(const InputFile& file) {
    const auto stop = [](const Row&) { return absl::CancelledError(); };
    if (!absl::IsInvalidArgument(
            ForEachRow(spec_, format_, file, stop).status())) {
      return;
    }
    v1::JobSpec other = spec_;
    other.mutable_data()->clear_text_columns();
    if (DetectColumns(file, format_, other).ok() &&
        other.data().text_columns_size() == data().text_columns_size()) {
      spec_ = other;
    }
  }

  absl::Status MakeEncoder() {
    EncoderSources sources{spec_, paths_, pretrained_};
    if (split_) {
      if (split_->empty()) return NoRows(data().train());
      sources.training_classes = split_->labels();
      sources.training_rows = [this](RowVisitor visit) {
        return ForEachTrainingRow(visit);
      };
    }
    ASSIGN_OR_RETURN(encode_, task_.MakeEncoder(sources, info_));
    for (int id = 0; id < summary().labels_size(); ++id) {
      label_ids_[summary().labels(id)] = id;
    }
    return absl::OkStatus();
  }

  absl::Status NoRows(const std::string& name) const {
    return DataError(name,
                     format_.label == RowFormat::Label::kNone || !Trains(spec_)
                         ? "has no text; add some, or check data.text_columns"
                         : "has no row with both a text and a label; add some, "
                           "or check data.label_column");
  }

  absl::Status ForEachTrainingRow(RowVisitor visit) const {
    int64_t number = 0;
    return ForEachRow(spec_, format_, File(data().train()),
                      [&](const Row& row) {
                        return split_->IsHeldOut(number++) ? absl::OkStatus()
                                                           : visit(row);
                      })
        .status();
  }

  // `destination` is called once for each row.
  absl::Status Encode(const std::string& name,
                      absl::FunctionRef<DiskArray<Example>&()> destination) {
    if (name.empty()) return absl::OkStatus();
    int64_t rows = 0;
    ASSIGN_OR_RETURN(
        const ReadReport report,
        ForEachRow(spec_, format_, File(name), [&](const Row& row) {
          ++rows;
          return Add(row, destination());
        }));
    if (rows == 0) return NoRows(name);
    if (Share(report.skipped, rows + report.skipped) > data().max_skipped()) {
      return DataError(name,
                       absl::StrCat(FormatCount(report.skipped), " of ",
                                    FormatCount(rows + report.skipped),
                                    " rows have no label or no text; check the "
                                    "columns, or raise data.max_skipped"));
    }
    file_rows_ += rows + report.skipped;
    summary().set_skipped_rows(summary().skipped_rows() + report.skipped);
    for (const std::string& warning : report.warnings) {
      info_.add_warnings(warning);
    }
    return absl::OkStatus();
  }

  absl::Status Add(const Row& row, DiskArray<Example>& examples) {
    const auto label = label_ids_.find(row.label);
    if (has_classes() && !row.label.empty() && label == label_ids_.end()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "no training row has the label ", Quote(row.label), "; ",
          Suggest(row.label,
                  {summary().labels().begin(), summary().labels().end()})));
    }
    ASSIGN_OR_RETURN(const EncodedRow encoded, encode_(row));
    for (Example example : encoded.examples) {
      const int64_t targets = example.length > 0 ? encoded.lookahead : 0;
      example.hash = Combine(
          HashText(
              BytesOf(std::span(encoded.tokens)
                          .subspan(example.begin, example.length + targets))),
          example.first_length);
      example.begin += written_;
      if (label != label_ids_.end()) {
        example.label = label->second;
      } else if (!encoded.targets.empty()) {
        example.label =
            static_cast<int32_t>(HashText(BytesOf(std::span(encoded.targets))));
      }
      example.line = static_cast<int32_t>(row.line);
      RETURN_IF_ERROR(examples.Add(example));
    }
    tokens_ += std::ssize(encoded.tokens);
    written_ += std::ssize(encoded.tokens) + std::ssize(encoded.targets);
    summary().set_unknown_tokens(summary().unknown_tokens() + encoded.unknown);
    summary().set_truncated_rows(summary().truncated_rows() +
                                 (encoded.truncated ? 1 : 0));
    pending_ += BytesOf(std::span(encoded.tokens));
    pending_ += BytesOf(std::span(encoded.targets));
    return pending_.size() < kChunkBytes ? absl::OkStatus()
                                         : write_(std::exchange(pending_, {}));
  }

  const char* WhyNoHoldOut() const {
    if (has_classes()) {
      return "no label has two rows, so none can be held out; add rows, set "
             "data.eval, or check data.label_column";
    }
    return format_.inputs == RowFormat::Inputs::kDocument
               ? "is too short to hold any of it out; add text, lower "
                 "data.max_length, or set data.eval"
               : "has too few rows to hold one out; add rows, or set data.eval";
  }

  absl::Status PrepareToTrain(std::span<Example> train,
                              std::span<Example> eval) {
    if (train.empty()) return NoRows(data().train());
    if (eval.empty() && !data().eval().empty()) return NoRows(data().eval());
    if (eval.empty()) return DataError(data().train(), WhyNoHoldOut());
    for (const std::span<Example> rows : {train, eval}) {
      std::ranges::sort(rows, {}, [](const Example& row) {
        return std::pair(row.hash, row.label);
      });
    }
    summary().set_overlap_rows(
        std::ranges::count_if(eval, [&](const Example& row) {
          return std::ranges::binary_search(train, row.hash, {},
                                            &Example::hash);
        }));
    if (!label_ids_.empty()) {
      for (const std::string& warning :
           LabelWarnings({{}, train, eval, info_})) {
        info_.add_warnings(warning);
      }
    }
    return absl::OkStatus();
  }

  void Summarise(std::span<const Example> train,
                 std::span<const Example> eval) {
    v1::DataSummary& counts = summary();
    counts.set_train_rows(std::ssize(train));
    counts.set_eval_rows(std::ssize(eval));
    counts.set_train_tokens(CountTokens(train));
    counts.set_eval_tokens(CountTokens(eval));
    const int64_t rows = std::ssize(train) + std::ssize(eval);
    v1::DataRates& rates = *counts.mutable_rates();
    rates.set_truncated(Share(counts.truncated_rows(), rows));
    rates.set_unknown(
        Share(counts.unknown_tokens(), counts.table_rows().empty()
                                           ? tokens_
                                           : rows * counts.table_rows_size()));
    rates.set_skipped(Share(counts.skipped_rows(), file_rows_));
    rates.set_overlap(Share(counts.overlap_rows(), counts.eval_rows()));
  }

  absl::Status Finish(std::span<const Example> train,
                      std::span<const Example> eval) {
    pending_.append(written_ % 2 * sizeof(int32_t), '\0');
    const std::string info = StableBytes(info_);
    const CorpusFooter footer{written_, std::ssize(train), std::ssize(eval),
                              std::ssize(info)};
    for (const std::string_view part :
         {std::string_view(pending_), BytesOf(train), BytesOf(eval),
          std::string_view(info), BytesOf(std::span(&footer, 1))}) {
      RETURN_IF_ERROR(write_(part));
    }
    return absl::OkStatus();
  }

  const TaskData& task_;
  RowFormat format_;
  v1::JobSpec spec_;
  const InputPaths& paths_;
  const Pretrained* pretrained_;
  std::filesystem::path scratch_;
  Write write_;
  internal::CorpusInfo info_;
  std::optional<Split> split_;
  RowEncoder encode_;
  absl::flat_hash_map<std::string, int32_t> label_ids_;
  // Tokens that have not been written yet.
  std::string pending_;
  int64_t tokens_ = 0;
  // The tokens and the targets.
  int64_t written_ = 0;
  int64_t file_rows_ = 0;
};

}  // namespace

absl::Status BuildCorpus(const TaskData& task, const v1::JobSpec& spec,
                         const InputPaths& paths, const Pretrained* pretrained,
                         const std::filesystem::path& scratch, Write write) {
  return CorpusBuilder(task, spec, paths, pretrained, scratch, write).Build();
}

}  // namespace rankfold
