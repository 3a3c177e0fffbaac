#ifndef RANKFOLD_CORE_TASKS_TOKEN_CLASSIFICATION_WINDOW_H_
#define RANKFOLD_CORE_TASKS_TOKEN_CLASSIFICATION_WINDOW_H_

#include <cstdint>
#include <string>
#include <vector>

#include "core/data/corpus.h"

namespace rankfold {

// The words of a row that one example answers. Its tokens may include some of
// their neighbours. These are its targets in the corpus.
struct Window {
  struct Word {
    // Of its first piece, among the example's tokens.
    int32_t place;
    // Negative if it has none.
    int32_t tag;
    // Its bytes in the row's text.
    int32_t begin, end;
  };

  static Window Of(const Corpus& corpus, const Example& example);
  // `length` is that of its example.
  void AppendTo(std::vector<int32_t>& targets, int32_t length) const;

  // Counted in the row.
  int32_t first_word = 0;
  // Whether the row came in words.
  bool given_words = false;
  std::vector<Word> words;
  // Only in the first window of a row to score.
  std::string text;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TASKS_TOKEN_CLASSIFICATION_WINDOW_H_
