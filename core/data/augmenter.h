#ifndef RANKFOLD_CORE_DATA_AUGMENTER_H_
#define RANKFOLD_CORE_DATA_AUGMENTER_H_

#include <unicode/brkiter.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/data/row.h"

namespace rankfold {

// Makes copies of rows in which some words are replaced by others of the data.
// A teacher knows its training rows by heart, and shows more of what it has
// learnt in its answers to these.
class Augmenter {
 public:
  // `rows` visits the rows whose words are drawn from, in any order. The memory
  // that this takes is bounded.
  static absl::StatusOr<Augmenter> Create(
      absl::FunctionRef<absl::Status(RowVisitor)> rows);

  // Has no label. The same texts and `copy` give the same row.
  Row Copy(const Row& row, int copy);

 private:
  Augmenter() = default;

  // Parts of `text`, by Unicode's rules, which also cover scripts that are
  // written without spaces.
  std::vector<std::string_view> Words(std::string_view text);

  std::unique_ptr<icu::BreakIterator> boundaries_;
  // A sample, in which a word is as frequent as in the rows.
  std::vector<std::string> words_;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_AUGMENTER_H_
