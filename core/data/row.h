#ifndef RANKFOLD_CORE_DATA_ROW_H_
#define RANKFOLD_CORE_DATA_ROW_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace rankfold {

// What a task reads from each row of a file.
struct RowFormat {
  enum class Inputs : uint8_t {
    // One or two texts.
    kTextOrPair,
    // One text as it is. The whole file may be plain text.
    kDocument,
    // Numbers and categories.
    kFeatures,
    // The words of one text.
    kWords,
    // Prompts and answers.
    kConversation
  };
  enum class Label : uint8_t {
    kNone,
    // One of a few values, by which the hold-out is stratified.
    kClass,
    kNumber,
    // Any number of classes.
    kSet,
    // A class for each word.
    kTags
  };

  bool HasOneLabel() const {
    return label == Label::kClass || label == Label::kNumber;
  }
  bool HasClasses() const {
    return label != Label::kNone && label != Label::kNumber;
  }

  Inputs inputs = Inputs::kTextOrPair;
  Label label = Label::kClass;
};

struct Message {
  // "system", "user", "assistant" or "tool".
  std::string role;
  std::string content;
};

struct Row {
  // The texts; or the numbers, then the categories.
  std::vector<std::string> fields;
  std::string label;
  // On which it starts.
  int64_t line = 0;
  // In the shards before its own.
  int64_t lines_before = 0;
  // Gives a place such as "train.csv, line 3". Set for a table.
  std::function<std::string()> place;
  // Whether it is a stretch of one long text, which the next row goes on with.
  bool partial = false;
  // Whether it goes on with the row before.
  bool follows = false;
  // If it came tokenised: its ids, and how many are of the first text.
  std::optional<std::vector<int32_t>> ids;
  int first_length = 0;
  // In place of `label`: its set of labels, or its words' tags.
  std::optional<std::vector<std::string>> labels;
  // If it came in words. Its text is then those, with a space between two.
  std::vector<std::string> words;
  // Of a conversation, which ends with an answer unless it is to get one. Its
  // text is then what leads up to that.
  std::vector<Message> messages;
};

// An error is reported with the row's file and line.
using RowVisitor = absl::FunctionRef<absl::Status(const Row&)>;

struct ReadReport {
  int64_t skipped = 0;
  // The last row's line.
  int64_t lines = 0;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_ROW_H_
