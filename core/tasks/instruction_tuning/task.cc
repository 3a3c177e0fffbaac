// Learns the answers of conversations, and not their prompts.

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/hash.h"
#include "common/job_states.h"
#include "common/status.h"
#include "core/data/disk_array.h"
#include "core/tasks/common/text.h"
#include "core/tasks/instruction_tuning/answer_places.h"
#include "core/tasks/instruction_tuning/chat_settings.h"

namespace rankfold {
namespace {

struct ConversationEncoder {
  absl::StatusOr<EncodedRow> operator()(const Row& row) const {
    // A line of plain text is a prompt.
    ASSIGN_OR_RETURN(
        const std::vector<ChatText> texts,
        chat->Render(row.messages.empty()
                         ? std::vector<Message>{{"user", row.fields[0]}}
                         : row.messages));
    EncodedRow encoded{.lookahead = 1};
    for (const ChatText& text : texts) {
      const Ids ids = tokenizer.Tokenize(text.text);
      encoded.unknown += CountUnknown(tokenizer, ids);
      RETURN_IF_ERROR(text.answers.empty() ? AddPrompt(ids, encoded)
                                           : AddAnswers(text, ids, encoded));
    }
    return encoded;
  }

  absl::Status AddPrompt(Ids ids, EncodedRow& encoded) const {
    const auto length = static_cast<int32_t>(ids.size());
    if (length == 0 || length >= max_length) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the prompt has ", length, " tokens, and data.max_length is ",
          max_length, "; shorten it, to leave room for an answer"));
    }
    ids.push_back(0);
    Add(ids, {length - 1}, encoded);
    return absl::OkStatus();
  }

  absl::Status AddAnswers(const ChatText& text, const Ids& ids,
                          EncodedRow& encoded) const {
    // The tokens that lie wholly before a byte.
    const auto before = [&](size_t byte) {
      return std::ranges::mismatch(
                 ids, tokenizer.Tokenize(text.text.substr(0, byte)))
                 .in1 -
             ids.begin();
    };
    // A row loses its end, unless that would leave nothing of an answer.
    const int64_t first = before(text.answers[0].first);
    const int64_t start = first > max_length ? first - max_length / 2 : 0;
    const int64_t end = std::min(std::ssize(ids), start + max_length + 1);
    if (end - start < std::ssize(ids)) {
      encoded.uncut_length = static_cast<int>(ids.size());
    }
    std::vector<int32_t> places;
    for (const auto& [from, to] : text.answers) {
      int64_t token = std::max(before(from), start + 1);
      if (token >= end) break;
      for (const int64_t last = std::min(before(to), end); token < last;
           ++token) {
        places.push_back(static_cast<int32_t>(token - 1 - start));
      }
    }
    if (places.empty()) {
      return absl::InvalidArgumentError(
          "the chat template leaves its answer out; correct the row or the "
          "template");
    }
    Add(std::span(ids).subspan(start, end - start), places, encoded);
    return absl::OkStatus();
  }

  // The last of `ids` is only a target.
  static void Add(std::span<const int32_t> ids,
                  const std::vector<int32_t>& places, EncodedRow& encoded) {
    const auto length = static_cast<int32_t>(ids.size() - 1);
    encoded.examples.push_back(
        {.begin = std::ssize(encoded.tokens),
         .length = length,
         .first_length = length,
         .label = static_cast<int32_t>(HashText(BytesOf(std::span(places))))});
    encoded.tokens.insert(encoded.tokens.end(), ids.begin(), ids.end());
    AppendAnswerPlaces(places, length, encoded.tokens);
  }

  Tokenizer tokenizer;
  std::shared_ptr<ChatTemplate> chat;
  int max_length;
};

class InstructionTuning : public Task {
 public:
  InstructionTuning()
      : Task({.rows = {RowFormat::Inputs::kConversation,
                       RowFormat::Label::kNone},
              .keys = TextKeys({"label_column"})}) {}

  void Resolve(v1::JobSpec& spec, SpecChecks& checks) const override {
    ResolveText(row_format(), spec, checks);
    if (spec.operation() != v1::OPERATION_PREDICT) return;
    v1::OutputSpec& output = *spec.mutable_output();
    SET_DEFAULT(output, max_new_tokens, 256);
    checks.Whole("output.max_new_tokens", output.max_new_tokens(), 1, 8192);
  }

  HeadSpec Head(const v1::DataSpec& data,
                const v1::DataSummary& summary) const override {
    return {.kind = HeadKind::kCausalLm, .chosen_tokens = true};
  }

  absl::StatusOr<RowEncoder> MakeEncoder(
      const EncoderSources& sources,
      internal::CorpusInfo& info) const override {
    ASSIGN_OR_RETURN(
        Tokenizer tokenizer,
        PrepareTokenizer(sources, {.byte_pairs = true, .ends_texts = false},
                         info));
    ASSIGN_OR_RETURN(std::shared_ptr<ChatTemplate> chat,
                     PrepareChat(tokenizer, info));
    NoteTokenBytes(tokenizer, info);
    if (sources.spec.operation() == v1::OPERATION_PREDICT) {
      NoteTokenTexts(tokenizer, info);
    }
    return ConversationEncoder{std::move(tokenizer), std::move(chat),
                               sources.spec.data().max_length()};
  }

  int64_t AnswersIn(const Corpus& corpus,
                    const Example& example) const override {
    return std::ssize(AnswerPlacesOf(corpus, example));
  }

  PackedBatch Pack(const Corpus& corpus, std::span<const Example> examples,
                   BatchSeed seed) const override {
    PackedBatch batch = PackTokens(corpus, examples, seed);
    auto& places = batch.AddInput<PackedBatch::Ints>(field::kTargetTokens,
                                                     {.per_token = 1});
    auto& labels =
        batch.AddTarget<PackedBatch::Ints>(field::kLabels, {.per_token = 1});
    for (size_t row = 0; row < examples.size(); ++row) {
      for (const int32_t place : AnswerPlacesOf(corpus, examples[row])) {
        places.push_back(batch.offsets()[row] + place);
        labels.push_back(corpus.tokens[examples[row].begin + place + 1]);
      }
    }
    return batch;
  }
};

}  // namespace

const Task& InstructionTuningTask() {
  static const auto* const instance = new InstructionTuning();
  return *instance;
}

}  // namespace rankfold
