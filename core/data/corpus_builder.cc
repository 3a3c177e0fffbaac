#include "core/data/corpus_builder.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/hash.h"
#include "common/job_states.h"
#include "common/json.h"
#include "common/spec_files.h"
#include "common/text.h"
#include "core/data/augmenter.h"
#include "core/data/batches.h"
#include "core/data/conversation_rows.h"
#include "core/data/disk_array.h"
#include "core/data/label_checks.h"
#include "core/data/rows.h"
#include "core/data/split.h"
#include "core/data/table_reader.h"

namespace rankfold {
namespace {

using Write = absl::FunctionRef<absl::Status(std::string_view)>;

double Share(int64_t part, int64_t whole) {
  return whole == 0 ? 0
                    : static_cast<double>(part) / static_cast<double>(whole);
}

// The folders such as `year=2024` in its name.
std::vector<std::string> PartitionsOf(const std::filesystem::path& shard) {
  std::vector<std::string> partitions;
  for (const std::filesystem::path& name : shard.parent_path()) {
    if (absl::StrContains(name.native(), '=')) partitions.push_back(name);
  }
  return partitions;
}

// Spark and Dask write empty ones.
InputFile FirstShardWithRows(const InputFile& file) {
  const auto is_empty = [](const InputFile& shard) {
    const auto table = OpenJson(shard, /*has_column_names=*/false);
    return table.ok() && *table != nullptr && !(*table)->Next().value_or(true);
  };
  if (file.more_shards.empty() || !is_empty(file)) return file;
  const auto found = std::ranges::find_if_not(file.more_shards, is_empty);
  return found == file.more_shards.end() ? file : *found;
}

void SortByContent(std::span<Example> rows) {
  std::ranges::sort(rows, {}, [](const Example& row) {
    return std::pair(row.hash, row.label);
  });
}

class CorpusBuilder {
 public:
  CorpusBuilder(const CorpusSources& sources, Scratch scratch, Write write)
      : sources_(sources),
        task_(sources.task),
        format_(task_.row_format()),
        spec_(sources.spec),
        paths_(sources.paths),
        pretrained_(sources.pretrained),
        scratch_(std::move(scratch)),
        write_(write) {}

  absl::Status Build() {
    RETURN_IF_ERROR(ChooseColumns());
    info_.set_task(spec_.task());
    *info_.mutable_hold_out() = sources_.hold_out;
    if (pretrained_ != nullptr) {
      info_.set_pretrained_config(pretrained_->config().text);
    }
    if (ReadsLabels(spec_)) RETURN_IF_ERROR(SplitRows());
    *info_.mutable_detected() = data();
    RETURN_IF_ERROR(ChooseUnlabelledColumns());
    RETURN_IF_ERROR(MakeEncoder());
    ASSIGN_OR_RETURN(auto train, DiskArray<Example>::Create(scratch_, "train"));
    ASSIGN_OR_RETURN(auto eval, DiskArray<Example>::Create(scratch_, "eval"));
    ASSIGN_OR_RETURN(auto selection,
                     DiskArray<Example>::Create(scratch_, "selection"));
    train_ = &train;
    int64_t row = -1;
    RETURN_IF_ERROR(Encode(data().train(), [&]() -> auto& {
      if (split_->IsHeldOut(++row)) return eval;
      return split_->IsForSelection(row) ? selection : train;
    }));
    RETURN_IF_ERROR(Encode(data().eval(), [&]() -> auto& { return eval; }));
    const int64_t labelled = train_examples_;
    RETURN_IF_ERROR(EncodeUnlabelled(train));
    RETURN_IF_ERROR(EncodeAugmented(train));
    if (train_examples_ > labelled) {
      summary().set_unlabelled_rows(train_examples_ - labelled);
    }
    ASSIGN_OR_RETURN(const std::span<Example> train_rows, train.Map());
    ASSIGN_OR_RETURN(const std::span<Example> eval_rows, eval.Map());
    ASSIGN_OR_RETURN(const std::span<Example> selected, selection.Map());
    if (Trains(spec_)) RETURN_IF_ERROR(PrepareToTrain(train_rows, eval_rows));
    RETURN_IF_ERROR(PrepareToSelect(selected));
    Summarise(train_rows, eval_rows);
    return Finish(train_rows, eval_rows, selected);
  }

 private:
  const v1::DataSpec& data() const { return spec_.data(); }
  v1::DataSummary& summary() { return *info_.mutable_summary(); }
  const std::string& main_file() const {
    return Trains(spec_) ? data().train() : data().eval();
  }
  bool has_classes() const { return format_.label == RowFormat::Label::kClass; }
  bool has_conversations() const {
    return format_.inputs == RowFormat::Inputs::kConversation;
  }
  InputFile File(const std::string& name) const {
    InputFile file{
        .name = name,
        .encoding = data().encoding(),
        .check_cancelled = sources_.check_cancelled,
        // A click is the later label, which its name may not be.
        .name_classes = format_.inputs != RowFormat::Inputs::kFeatures};
    if (data().quoting() != v1::DataSpec::QUOTING_UNSPECIFIED) {
      file.quoted = data().quoting() == v1::DataSpec::QUOTING_CSV;
    }
    if (paths_.contains(name)) {
      file.path = paths_.at(name);
      return file;
    }
    const std::vector<SpecFile> named = FilesOf(spec_);
    const std::string prefix =
        ShardPrefix(*std::ranges::find(named, name, &SpecFile::name));
    std::vector<InputFile> shards;
    for (const auto& [key, path] : paths_) {
      if (!key.starts_with(prefix)) continue;
      file.name = key.substr(prefix.size());
      file.path = path;
      file.partitions = PartitionsOf(file.name);
      shards.push_back(file);
    }
    file = shards.at(0);
    file.more_shards.assign(shards.begin() + 1, shards.end());
    return file;
  }

  absl::Status ReadSplit() {
    split_.reset();
    ASSIGN_OR_RETURN(Split split,
                     Split::Read(spec_, format_, File(main_file()), scratch_));
    split_.emplace(std::move(split));
    return absl::OkStatus();
  }

  absl::Status SplitRows() {
    RETURN_IF_ERROR(ReadSplit());
    if (has_classes() && data().labels().empty() &&
        MinusOneMeansNoLabel(split_->label_uses())) {
      spec_.mutable_data()->add_missing_labels("-1");
      RETURN_IF_ERROR(ReadSplit());
    }
    // Tags may be any marks, and a column's name is no mistake.
    if (format_.label != RowFormat::Label::kTags &&
        data().label_columns().empty() && !data().multi_hot()) {
      RETURN_IF_ERROR(CheckLabels(split_->label_uses(), data()));
      if (const auto warning = RareLabelWarning(split_->label_uses());
          warning && Trains(spec_)) {
        info_.add_warnings(*warning);
      }
    }
    return Trains(spec_) ? split_->Decide(data(), *info_.mutable_hold_out())
                         : absl::OkStatus();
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
      if (!trained.empty() && trained.size() != data().text_columns_size() &&
          !has_conversations()) {
        return FieldError(
            "data.text_columns",
            absl::StrCat("the model was trained on ",
                         QuoteList({trained.begin(), trained.end()}),
                         "; name as many"));
      }
    }
    const std::string name = main_file();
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
      v1::JobSpec unlabelled = spec_;
      unlabelled.set_operation(v1::OPERATION_PREDICT);
      if (!has_conversations()) {
        *spec_.mutable_data() = WithOtherNames(unlabelled, File(name)).data();
      } else if (IsUsualPromptColumn(data().text_columns(0)) ||
                 !CanRead(unlabelled, File(name))) {
        // This file may have another layout, or an `input` that training
        // lacked.
        spec_.mutable_data()->clear_text_columns();
      }
    }
    return DetectColumns(FirstShardWithRows(File(name)), format_, spec_);
  }

  bool CanRead(const v1::JobSpec& spec, const InputFile& file) const {
    const auto stop = [](const Row&) { return absl::CancelledError(); };
    return !absl::IsInvalidArgument(
        ForEachRow(spec, format_, file, stop).status());
  }

  // A file to score may name its columns as the training file did, or not.
  v1::JobSpec WithOtherNames(const v1::JobSpec& spec,
                             const InputFile& file) const {
    if (CanRead(spec, file)) return spec;
    v1::JobSpec other = spec;
    other.mutable_data()->clear_text_columns();
    const bool fits =
        DetectColumns(file, format_, other).ok() &&
        other.data().text_columns_size() == spec.data().text_columns_size();
    return fits ? other : spec;
  }

  const std::string& unlabelled() const {
    return spec_.distillation().unlabelled();
  }

  // Such a file is read like one to score. It may have the training file's
  // columns, those without the label, others, or a text on each line.
  absl::Status ChooseUnlabelledColumns() {
    if (unlabelled().empty()) return absl::OkStatus();
    const InputFile file = File(unlabelled());
    v1::JobSpec same = spec_;
    same.set_operation(v1::OPERATION_PREDICT);
    v1::JobSpec fewer = same;
    auto& names = *fewer.mutable_data()->mutable_column_names();
    names.erase(std::remove(names.begin(), names.end(), data().label_column()),
                names.end());
    v1::JobSpec unnamed = same;
    unnamed.mutable_data()->clear_column_names();
    ASSIGN_OR_RETURN(const bool plain, IsPlainText(unnamed, format_, file));
    if (plain || CanRead(unnamed, file)) {
      unlabelled_spec_ = unnamed;
    } else if (data().column_names().empty()) {
      unlabelled_spec_ = WithOtherNames(same, file);
    } else {
      unlabelled_spec_ = CanRead(same, file) ? same : fewer;
    }
    return absl::OkStatus();
  }

  absl::Status ForEachUnlabelledRow(RowVisitor visit) const {
    if (unlabelled().empty()) return absl::OkStatus();
    return ForEachRow(unlabelled_spec_, format_, File(unlabelled()),
                      [&](const Row& row) {
                        return std::ranges::all_of(row.fields,
                                                   &std::string::empty)
                                   ? absl::OkStatus()
                                   : visit(row);
                      })
        .status();
  }

  absl::Status EncodeUnlabelled(DiskArray<Example>& train) {
    const int64_t before = train_examples_;
    RETURN_IF_ERROR(
        ForEachUnlabelledRow([&](const Row& row) { return Add(row, train); }));
    if (unlabelled().empty() || train_examples_ > before) {
      return absl::OkStatus();
    }
    return DataError(
        unlabelled(),
        "has no text; add some, or remove distillation.unlabelled");
  }

  absl::Status EncodeAugmented(DiskArray<Example>& train) {
    const int copies = spec_.distillation().augmented_copies();
    if (copies == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(Augmenter augmenter,
                     Augmenter::Create([&](RowVisitor visit) {
                       return ForEachRowToLearn(visit);
                     }));
    return ForEachRowToLearn([&](const Row& row) {
      for (int copy = 0; copy < copies; ++copy) {
        RETURN_IF_ERROR(Add(augmenter.Copy(row, copy), train));
      }
      summary().set_augmented_rows(summary().augmented_rows() + copies);
      return absl::OkStatus();
    });
  }

  absl::Status MakeEncoder() {
    EncoderSources sources{spec_, paths_, pretrained_};
    if (split_) {
      if (split_->empty()) return NoRows(main_file());
      sources.training_classes = split_->Labels();
      sources.training_rows = [this](RowVisitor visit) {
        return ForEachRowToLearn(visit);
      };
    }
    ASSIGN_OR_RETURN(encode_, task_.MakeEncoder(sources, info_));
    for (int id = 0; id < summary().labels_size(); ++id) {
      label_ids_[summary().labels(id)] = id;
      if (Trains(spec_)) summary().add_label_counts(0);
    }
    return absl::OkStatus();
  }

  absl::Status NoRows(const std::string& name) const {
    if (has_conversations() && ReadsLabels(spec_)) {
      return DataError(name,
                       "has no row with both a prompt and an answer; add some, "
                       "or check data.label_column");
    }
    return DataError(
        name, format_.label == RowFormat::Label::kNone || !ReadsLabels(spec_)
                  ? "has no text; add some, or check data.text_columns"
                  : "has no row with both a text and a label; add some, "
                    "or check data.label_column");
  }

  // The training rows that are not held out, and the unlabelled ones.
  absl::Status ForEachRowToLearn(RowVisitor visit) const {
    int64_t number = -1;
    RETURN_IF_ERROR(
        ForEachRow(spec_, format_, File(data().train()), [&](const Row& row) {
          ++number;
          return split_->IsHeldOut(number) || split_->IsForSelection(number)
                     ? absl::OkStatus()
                     : visit(row);
        }).status());
    return ForEachUnlabelledRow(visit);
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
    return absl::OkStatus();
  }

  absl::Status Add(const Row& row, DiskArray<Example>& examples) {
    const auto label = label_ids_.find(row.label);
    if (has_classes() && !row.label.empty() && label == label_ids_.end()) {
      return absl::InvalidArgumentError(absl::StrCat(
          Trains(spec_) ? "no training row has the label "
                        : "the model has no label ",
          Quote(row.label), "; ",
          Suggest(row.label,
                  {summary().labels().begin(), summary().labels().end()}),
          " (data.missing_labels would skip such rows)"));
    }
    ASSIGN_OR_RETURN(const EncodedRow encoded, encode_(row));
    for (Example example : encoded.examples) {
      const int64_t targets = example.length > 0 ? encoded.lookahead : 0;
      example.hash = Combine(
          HashText(
              BytesOf(std::span(encoded.tokens)
                          .subspan(example.begin, example.length + targets))),
          example.first_length);
      // A language model cuts no row, and draws its masks from the hash.
      if (!Trains(spec_) && format_.inputs != RowFormat::Inputs::kDocument) {
        example.hash = encoded.uncut_length > 0 ? 1 : 0;
      }
      example.begin += written_;
      if (label != label_ids_.end()) {
        example.label = label->second;
      } else if (has_classes() && Trains(spec_)) {
        example.label = kNoLabel;
      } else if (!encoded.targets.empty()) {
        example.label =
            static_cast<int32_t>(HashText(BytesOf(std::span(encoded.targets))));
      }
      example.line = static_cast<int32_t>(row.lines_before + row.line);
      RETURN_IF_ERROR(examples.Add(example));
      tokens_ += example.length;
    }
    if (&examples == train_) {
      train_examples_ += std::ssize(encoded.examples);
      if (encoded.words > 0) {
        summary().set_train_words(summary().train_words() + encoded.words);
      }
      if (label != label_ids_.end()) {
        ++summary().mutable_label_counts()->at(label->second);
      }
      for (const int32_t id : encoded.classes) {
        ++summary().mutable_label_counts()->at(id);
      }
    }
    written_ += std::ssize(encoded.tokens) + std::ssize(encoded.targets);
    summary().set_unknown_tokens(summary().unknown_tokens() + encoded.unknown);
    summary().set_truncated_rows(summary().truncated_rows() +
                                 (encoded.uncut_length > 0 ? 1 : 0));
    info_.set_longest_cut_row(
        std::max(info_.longest_cut_row(), encoded.uncut_length));
    pending_ += BytesOf(std::span(encoded.tokens));
    pending_ += BytesOf(std::span(encoded.targets));
    return pending_.size() < kChunkBytes ? absl::OkStatus()
                                         : write_(std::exchange(pending_, {}));
  }

  const char* WhyNoHoldOut() const {
    if (!sources_.hold_out.cuts().empty()) {
      return "has no row to hold out that the pretrained model is sure not to "
             "have seen; set data.eval";
    }
    if (has_classes()) {
      return "no label has two different rows, so none can be held out; add "
             "rows, set "
             "data.eval, or check data.label_column";
    }
    return format_.inputs == RowFormat::Inputs::kDocument
               ? "is too short to hold any of it out; add text, lower "
                 "data.max_length, or set data.eval"
               : "has too few different rows to hold one out; add rows, or set "
                 "data.eval";
  }

  absl::Status PrepareToTrain(std::span<Example> all_train,
                              std::span<Example> eval) {
    const std::span<Example> without_label =
        all_train.last(summary().unlabelled_rows());
    const std::span<Example> train =
        all_train.first(all_train.size() - without_label.size());
    if (train.empty()) return NoRows(data().train());
    if (eval.empty() && !data().eval().empty()) return NoRows(data().eval());
    if (eval.empty()) return DataError(data().train(), WhyNoHoldOut());
    for (const std::span<Example> rows : {train, without_label, eval}) {
      SortByContent(rows);
    }
    const auto is_seen = [&](const Example& row) {
      return std::ranges::binary_search(train, row.hash, {}, &Example::hash) ||
             std::ranges::binary_search(without_label, row.hash, {},
                                        &Example::hash);
    };
    const std::span<Example> seen =
        std::ranges::partition(eval, std::not_fn(is_seen));
    summary().set_overlap_rows(std::ssize(seen));
    return CheckEvaluatedClasses(eval);
  }

  absl::Status PrepareToSelect(std::span<Example> rows) {
    if (rows.empty() && KeepsBest(spec_)) {
      return FieldError(
          "training.keep",
          absl::StrCat(
              Quote(data().train()),
              " has too few rows to set some aside, on which to choose the "
              "best model; add rows, or keep the last"));
    }
    if (!rows.empty()) summary().set_selection_rows(std::ssize(rows));
    SortByContent(rows);
    return absl::OkStatus();
  }

  absl::Status CheckEvaluatedClasses(std::span<const Example> eval) const {
    if (!has_classes() || std::ranges::any_of(eval, [&](const Example& row) {
          return row.label != eval[0].label;
        })) {
      return absl::OkStatus();
    }
    const bool given = !data().eval().empty();
    if (!given && !sources_.hold_out.cuts().empty()) {
      return DataError(data().train(),
                       "has only one class among the rows that the pretrained "
                       "model is sure not to have seen; set data.eval");
    }
    return DataError(
        given ? data().eval() : data().train(),
        absl::StrCat(
            given ? "every row" : "every row that can be held out",
            " has the label ", Quote(info_.summary().labels(eval[0].label)),
            ", so a score would mean nothing; ",
            data().holdout_last() ? "remove data.holdout_last, or " : "",
            "add rows of another class"));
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
                      std::span<const Example> eval,
                      std::span<const Example> selection) {
    pending_.append(written_ % 2 * sizeof(int32_t), '\0');
    const std::string info = StableBytes(info_);
    const CorpusFooter footer{written_, std::ssize(train),
                              std::ssize(eval) + std::ssize(selection),
                              std::ssize(info)};
    for (const std::string_view part :
         {std::string_view(pending_), BytesOf(train), BytesOf(eval),
          BytesOf(selection), std::string_view(info),
          BytesOf(std::span(&footer, 1))}) {
      RETURN_IF_ERROR(write_(part));
    }
    return absl::OkStatus();
  }

  const CorpusSources& sources_;
  const TaskData& task_;
  RowFormat format_;
  v1::JobSpec spec_;
  v1::JobSpec unlabelled_spec_;
  const InputPaths& paths_;
  const Pretrained* pretrained_;
  Scratch scratch_;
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
  // While the rows are encoded.
  const DiskArray<Example>* train_ = nullptr;
  int64_t train_examples_ = 0;
};

}  // namespace

absl::Status BuildCorpus(const CorpusSources& sources, const Scratch& scratch,
                         Write write) {
  return CorpusBuilder(sources, scratch, write).Build();
}

}  // namespace rankfold
