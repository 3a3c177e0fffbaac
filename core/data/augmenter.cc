#include "core/data/augmenter.h"

#include <unicode/utext.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/container/btree_map.h"
#include "absl/strings/str_cat.h"
#include "common/hash.h"
#include "common/status.h"

namespace rankfold {
namespace {

constexpr size_t kSampledWords = size_t{1} << 18;
constexpr size_t kLongestSampledWord = 64;
constexpr uint64_t kPercentReplaced = 30;

uint64_t HashOfTexts(const Row& row) {
  uint64_t hash = 0;
  for (const std::string& text : row.fields) {
    hash = Combine(hash, HashText(text));
  }
  return hash;
}

}  // namespace

absl::StatusOr<Augmenter> Augmenter::Create(
    absl::FunctionRef<absl::Status(RowVisitor)> rows) {
  Augmenter augmenter;
  UErrorCode error = U_ZERO_ERROR;
  augmenter.boundaries_.reset(
      icu::BreakIterator::createWordInstance(icu::Locale::getRoot(), error));
  if (U_FAILURE(error) != 0) {
    return absl::InternalError(
        absl::StrCat("cannot split words: ", u_errorName(error)));
  }
  // Those with the lowest hashes, so that the rows' order does not matter.
  absl::btree_map<uint64_t, std::string> sample;
  RETURN_IF_ERROR(rows([&](const Row& row) {
    uint64_t key = HashOfTexts(row);
    for (const std::string& text : row.fields) {
      for (const std::string_view word : augmenter.Words(text)) {
        key = Combine(key, 0);
        if (word.size() <= kLongestSampledWord) sample.try_emplace(key, word);
        if (sample.size() > kSampledWords) {
          sample.erase(std::prev(sample.end()));
        }
      }
    }
    return absl::OkStatus();
  }));
  for (auto& [key, word] : sample) augmenter.words_.push_back(std::move(word));
  return augmenter;
}

std::vector<std::string_view> Augmenter::Words(std::string_view text) {
  UErrorCode error = U_ZERO_ERROR;
  const icu::LocalUTextPointer view(utext_openUTF8(
      nullptr, text.data(), static_cast<int64_t>(text.size()), &error));
  boundaries_->setText(view.getAlias(), error);
  std::vector<std::string_view> words;
  if (U_FAILURE(error) != 0) return words;
  for (int32_t begin = boundaries_->first(), end = boundaries_->next();
       end != icu::BreakIterator::DONE;
       begin = std::exchange(end, boundaries_->next())) {
    if (boundaries_->getRuleStatus() >= UBRK_WORD_NONE_LIMIT) {
      words.push_back(text.substr(begin, end - begin));
    }
  }
  return words;
}

Row Augmenter::Copy(const Row& row, int copy) {
  uint64_t state = Combine(HashOfTexts(row), copy + 1);
  const auto draw = [&](uint64_t count) {
    state = Combine(state, 1);
    return state % count;
  };
  Row made{.fields = row.fields, .line = row.line};
  if (words_.empty()) return made;
  for (std::string& text : made.fields) {
    const std::vector<std::string_view> words = Words(text);
    if (words.empty()) continue;
    std::vector<bool> replaced;
    while (replaced.size() < words.size()) {
      replaced.push_back(draw(100) < kPercentReplaced);
    }
    // An unchanged copy would teach nothing new.
    if (std::ranges::count(replaced, true) == 0) {
      replaced[draw(words.size())] = true;
    }
    std::string altered;
    size_t kept = 0;
    for (size_t i = 0; i < words.size(); ++i) {
      if (!replaced[i]) continue;
      const size_t begin = words[i].data() - text.data();
      altered.append(text, kept, begin - kept);
      altered += words_[draw(words_.size())];
      kept = begin + words[i].size();
    }
    text = altered.append(text, kept);
  }
  return made;
}

}  // namespace rankfold
