#ifndef RANKFOLD_CORE_DATA_LISTS_H_
#define RANKFOLD_CORE_DATA_LISTS_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rankfold {

// The items of a list in brackets, as JSON, Python or NumPy writes it. Nothing
// for any other text, and for a list of lists.
std::optional<std::vector<std::string>> ParseList(std::string_view text);

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_LISTS_H_
