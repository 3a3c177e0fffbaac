#ifndef RANKFOLD_CORE_TASKS_TEXT_CLASSIFICATION_PROMPT_H_
#define RANKFOLD_CORE_TASKS_TEXT_CLASSIFICATION_PROMPT_H_

#include <string>
#include <string_view>
#include <vector>

namespace rankfold {

inline constexpr std::string_view kMaskSlot = "mask";

// A `data.prompt`: literals[0] <slots[0]> literals[1] ... literals.back().
struct PromptParts {
  std::vector<std::string> literals, slots;
};

// A slot is any text between "<" and ">" that has neither.
inline PromptParts SplitPrompt(std::string_view prompt) {
  PromptParts parts{{""}, {}};
  while (!prompt.empty()) {
    const size_t end = prompt[0] == '<' ? prompt.find_first_of("<>", 1) : 0;
    if (end > 1 && end < prompt.size() && prompt[end] == '>') {
      parts.slots.emplace_back(prompt.substr(1, end - 1));
      parts.literals.emplace_back();
      prompt.remove_prefix(end + 1);
    } else {
      parts.literals.back() += prompt[0];
      prompt.remove_prefix(1);
    }
  }
  return parts;
}

}  // namespace rankfold

#endif  // RANKFOLD_CORE_TASKS_TEXT_CLASSIFICATION_PROMPT_H_
