// The targets of a conversation in a corpus: the token after its last, and the
// places of the tokens that an answer's follow.

#ifndef RANKFOLD_CORE_TASKS_INSTRUCTION_TUNING_ANSWER_PLACES_H_
#define RANKFOLD_CORE_TASKS_INSTRUCTION_TUNING_ANSWER_PLACES_H_

#include <cstdint>
#include <vector>

#include "core/data/corpus.h"

namespace rankfold {

// They count back from the end, because the self-check cuts a row's start.
inline void AppendAnswerPlaces(const std::vector<int32_t>& places,
                               int32_t length, std::vector<int32_t>& tokens) {
  tokens.push_back(static_cast<int32_t>(places.size()));
  for (const int32_t place : places) tokens.push_back(length - place);
}

inline std::vector<int32_t> AnswerPlacesOf(const Corpus& corpus,
                                           const Example& example) {
  const size_t count = corpus.TargetsOf(example, 2)[1];
  std::vector<int32_t> places;
  for (const int32_t back : corpus.TargetsOf(example, 2 + count).last(count)) {
    if (back <= example.length) places.push_back(example.length - back);
  }
  return places;
}

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TASKS_INSTRUCTION_TUNING_ANSWER_PLACES_H_
