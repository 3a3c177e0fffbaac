#include "core/data/fragments.h"

#include <algorithm>
#include <bit>

#include "common/hash.h"

namespace rankfold {
namespace {

constexpr size_t kStartWords = 3;

uint64_t WithWord(uint64_t state, uint32_t word) {
  return (std::rotl(state, 23) + word + 1) * 0x9E3779B97F4A7C15;
}

}  // namespace

uint64_t KeyOfWords(Words words) {
  uint64_t state = 0;
  for (const uint32_t word : words) state = WithWord(state, word);
  return Mix64(state);
}

FragmentFinder::FragmentFinder(size_t texts)
    : lengths_(std::bit_ceil(texts + 1)), keys_(16 * lengths_.size()) {}

void FragmentFinder::Add(Words words) {
  if (words.empty() || words.size() > kLongest) return;
  const Words start = words.first(std::min(words.size(), kStartWords));
  lengths_[KeyOfWords(start) & (lengths_.size() - 1)] |= uint64_t{1}
                                                         << (words.size() - 1);
  keys_[KeyOfWords(words) & (keys_.size() - 1)] = true;
}

void FragmentFinder::Search(Words words,
                            absl::FunctionRef<void(uint64_t)> visit) const {
  for (size_t begin = 0; begin < words.size(); ++begin) {
    const Words rest = words.subspan(
        begin, std::min({words.size() - begin, words.size() - 1, kLongest}));
    uint64_t state = 0;
    uint64_t lengths = 0;
    for (size_t i = 0; i < rest.size(); ++i) {
      state = WithWord(state, rest[i]);
      if (i < kStartWords) {
        lengths = lengths_[Mix64(state) & (lengths_.size() - 1)];
      } else if (lengths >> i == 0) {
        break;
      }
      if ((lengths >> i & 1) != 0 && keys_[Mix64(state) & (keys_.size() - 1)]) {
        visit(Mix64(state));
      }
    }
  }
}

}  // namespace rankfold
