#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/numbers.h"
#include "core/data/sentencepiece.h"
#include "core/data/words.h"

namespace rankfold {
namespace {

class Unigram : public SubwordModel {
 public:
  Unigram(const Vocabulary& tokens, const std::vector<double>& scores,
          UnknownText unknown)
      : unknown_(std::move(unknown)) {
    constexpr double kUnknownPenalty = 10;
    for (size_t id = 0; id < scores.size(); ++id) {
      pieces_[tokens[id]] = {static_cast<int32_t>(id), scores[id]};
      longest_ = std::max(longest_, tokens[id].size());
      unknown_score_ = std::min(unknown_score_, scores[id] - kUnknownPenalty);
    }
  }

  void Append(std::string_view word, Ids& ids) const override {
    const std::vector<Path> best = BestPaths(word);
    std::vector<size_t> ends;
    for (size_t end = word.size(); end > 0; end = best[end].start) {
      ends.push_back(end);
    }
    bool after_unknown = false;
    for (auto end = ends.rbegin(); end != ends.rend(); ++end) {
      const Path& last = best[*end];
      if (last.id == kUnknownPiece) {
        unknown_.Append(word.substr(last.start, *end - last.start),
                        after_unknown, ids);
      } else {
        ids.push_back(last.id);
      }
      after_unknown = last.id == kUnknownPiece;
    }
  }

  std::string Normalise(std::string_view text) const override {
    return std::string(text);
  }

 private:
  static constexpr int32_t kUnknownPiece = -1;
  static constexpr int32_t kUnreached = -2;

  // The best way to reach a byte, by its last piece.
  struct Path {
    double score = 0;
    uint32_t start = 0;
    int32_t id = kUnreached;
  };

  std::vector<Path> BestPaths(std::string_view word) const {
    std::vector<Path> best(word.size() + 1);
    for (size_t start = 0; start < word.size();
         start += CharacterBytes(word.substr(start))) {
      const auto offer = [&](size_t end, int32_t id, double own) {
        const double score = best[start].score + own;
        if (best[end].id == kUnreached || score > best[end].score) {
          best[end] = {score, static_cast<uint32_t>(start), id};
        }
      };
      size_t end = start;
      do {
        const bool alone = end == start;
        end += CharacterBytes(word.substr(end));
        if (const auto found = pieces_.find(word.substr(start, end - start));
            found != pieces_.end()) {
          offer(end, found->second.first, found->second.second);
        } else if (alone) {
          offer(end, kUnknownPiece, unknown_score_);
        }
      } while (end < word.size() && end - start < longest_);
    }
    return best;
  }

  UnknownText unknown_;
  absl::flat_hash_map<std::string, std::pair<int32_t, double>> pieces_;
  size_t longest_ = 0;
  double unknown_score_ = std::numeric_limits<double>::max();
};

}  // namespace

UnknownText::UnknownText(const Vocabulary& tokens,
                         std::optional<int32_t> unknown_id, bool byte_fallback)
    : unknown_id_(unknown_id) {
  for (int32_t id = 0; byte_fallback && id < std::ssize(tokens); ++id) {
    const std::string_view token = tokens[id];
    if (uint32_t byte = 0; token.size() == 6 && token.starts_with("<0x") &&
                           token.ends_with('>') &&
                           absl::SimpleHexAtoi(token.substr(3, 2), &byte)) {
      bytes_[static_cast<char>(byte)] = id;
    }
  }
}

void UnknownText::Append(std::string_view text, bool fuse, Ids& ids) const {
  if (std::ranges::all_of(text,
                          [&](char byte) { return bytes_.contains(byte); })) {
    for (const char byte : text) ids.push_back(bytes_.at(byte));
  } else if (unknown_id_ &&
             !(fuse && !ids.empty() && ids.back() == *unknown_id_)) {
    ids.push_back(*unknown_id_);
  }
}

std::shared_ptr<const SubwordModel> MakeUnigram(
    const Vocabulary& tokens, const std::vector<double>& scores,
    UnknownText unknown) {
  return std::make_shared<Unigram>(tokens, scores, std::move(unknown));
}

}  // namespace rankfold
