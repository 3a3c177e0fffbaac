#ifndef RANKFOLD_CORE_DATA_FRAGMENTS_H_
#define RANKFOLD_CORE_DATA_FRAGMENTS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"

namespace rankfold {

// A text is the hashes of its words.
using Words = std::span<const uint32_t>;

uint64_t KeyOfWords(Words words);

// Finds, within a text, the texts that were added. The work is linear in its
// words, because longer fragments than this are not looked for.
class FragmentFinder {
 public:
  static constexpr size_t kLongest = 64;

  // For about so many texts. It takes up to 20 bytes for each.
  explicit FragmentFinder(size_t texts);

  void Add(Words words);

  // Calls visit(KeyOfWords(part)) for each shorter part of `words` that was
  // added, and for a few others.
  void Search(Words words, absl::FunctionRef<void(uint64_t)> visit) const;

 private:
  // By a text's first words: a bit for each length that such a text has.
  std::vector<uint64_t> lengths_;
  // By a text's key.
  std::vector<bool> keys_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_FRAGMENTS_H_
