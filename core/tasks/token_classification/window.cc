#include "core/tasks/token_classification/window.h"

#include <cstring>

namespace rankfold {

// Four counts, four numbers for each word, and the text, padded with zeros.
// Places count back from the end, because the self-check cuts a row's start.
Window Window::Of(const Corpus& corpus, const Example& example) {
  const std::span<const int32_t> counts = corpus.TargetsOf(example, 4);
  Window window{counts[0], counts[1] != 0};
  const int32_t* next = counts.data() + counts.size();
  for (int32_t i = 0; i < counts[2]; ++i, next += 4) {
    if (next[0] > example.length) continue;
    window.words.push_back(
        {example.length - next[0], next[1], next[2], next[3]});
  }
  window.text.assign(reinterpret_cast<const char*>(next), counts[3]);
  return window;
}

void Window::AppendTo(std::vector<int32_t>& targets, int32_t length) const {
  targets.insert(targets.end(), {first_word, given_words ? 1 : 0,
                                 static_cast<int32_t>(words.size()),
                                 static_cast<int32_t>(text.size())});
  for (const Word& word : words) {
    targets.insert(targets.end(),
                   {length - word.place, word.tag, word.begin, word.end});
  }
  const size_t start = targets.size();
  targets.resize(start + (text.size() + 3) / 4);
  std::memcpy(targets.data() + start, text.data(), text.size());
}

}  // namespace rankfold
