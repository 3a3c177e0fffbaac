#ifndef RANKFOLD_CORE_DATA_REPAIR_H_
#define RANKFOLD_CORE_DATA_REPAIR_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace rankfold {

// Turns the lines of a file that is not all UTF-8 into UTF-8.
class Repair {
 public:
  // Shows it the next part of the file. It needs the whole before any Apply.
  void Survey(std::string_view bytes);

  // False for encodings such as Shift JIS and Windows-1251, whose text is runs
  // of high bytes and which cannot be told apart.
  bool IsPossible() const { return 3 * in_runs_ <= invalid_; }

  // Valid UTF-8 stays. Other bytes are Windows-1252, or stray ones to leave
  // out.
  std::string Apply(std::string_view line) const;

  // What Apply does, as a sentence that follows "is not UTF-8; ".
  std::string Describe() const;

 private:
  bool AreStray() const;

  std::string unfinished_;
  int64_t multibyte_ = 0;
  int64_t invalid_ = 0;
  // Of those, the ones that are a character of Windows-1252 in common use, and
  // those that follow two more high bytes.
  int64_t plausible_ = 0;
  int64_t in_runs_ = 0;
  int64_t run_ = 0;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_REPAIR_H_
