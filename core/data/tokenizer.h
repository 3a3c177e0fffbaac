#ifndef RANKFOLD_CORE_DATA_TOKENIZER_H_
#define RANKFOLD_CORE_DATA_TOKENIZER_H_

#include <bitset>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"

namespace rankfold {

using Ids = std::vector<int32_t>;

// Turns text that has no special tokens into ids.
class SubwordModel {
 public:
  virtual ~SubwordModel() = default;
  virtual void Append(std::string_view text, Ids& ids) const = 0;
  // The same for text that follows an added token.
  virtual void AppendLater(std::string_view text, Ids& ids) const {
    Append(text, ids);
  }
  // Append does this first, and doing it twice changes nothing.
  virtual std::string Normalise(std::string_view text) const = 0;
  // The bytes of text that a token stands for, if tokens keep every byte.
  virtual std::optional<int> BytesOf(std::string_view token) const {
    return std::nullopt;
  }
};

// A string that keeps its own id wherever it occurs.
struct AddedToken {
  std::string text;
  int32_t id;
  // Whether it takes the spaces on that side with it.
  bool strips_left = false;
  bool strips_right = false;
  // Whether it is looked for in the normalised text.
  bool normalised = false;
};

// Finds added tokens, in a time that does not grow with their number.
class AddedTokenTrie {
 public:
  void Add(const AddedToken& token, std::string_view text);
  bool empty() const { return edges_.empty(); }

  // Appends the ids of the tokens in `text`, and passes on what lies between.
  void Split(std::string_view text, Ids& ids,
             absl::FunctionRef<void(std::string_view)> between) const;

 private:
  std::bitset<256> starts_;
  // From a node and a byte to the next node. The root is 0.
  absl::flat_hash_map<std::pair<int, char>, int> edges_;
  absl::flat_hash_map<int, AddedToken> ends_;
};

// The special tokens around one text, or two.
struct Frame {
  Ids before, after;
  // For a pair, in place of `after`.
  Ids between, after_second;
  // How many of `between` still have type 0, or -1 if the second text has too.
  int between_of_first = -1;
};

struct Encoding {
  Ids ids;
  // The number of tokens of type 0.
  int first_length = 0;
  // If it was cut: its length before that.
  int uncut_length = 0;
};

// Cuts two texts to `room` tokens in all, the longer one first. Returns whether
// it had to.
bool CutToFit(Ids& first, Ids& second, size_t room);

// Gives the ids of Hugging Face's `tokenizers`. Thread-safe.
struct Tokenizer {
  // Call once `added` and `model` are set.
  void IndexAddedTokens();

  // Without the frame.
  Ids Tokenize(std::string_view text) const;

  // One text or a pair, framed. A pair is cut from its longer text first.
  Encoding Encode(std::span<const std::string> texts, int max_length) const;

  // The id of the first of `names` that is an added token.
  std::optional<int32_t> Special(
      std::initializer_list<std::string_view> names) const;

  // By the names that these usually have.
  std::optional<int32_t> PadId() const { return Special({"[PAD]", "<pad>"}); }
  std::optional<int32_t> MaskId() const {
    return Special({"[MASK]", "<mask>"});
  }
  std::optional<int32_t> BeginId() const {
    return Special({"<s>", "<|begin_of_text|>", "[CLS]"});
  }
  std::optional<int32_t> EndId() const {
    return Special({"</s>", "<|endoftext|>", "<|end_of_text|>", "[SEP]"});
  }

  // By id.
  std::vector<std::string> tokens;
  std::vector<AddedToken> added;
  Frame frame;
  std::optional<int32_t> unknown_id;
  std::shared_ptr<const SubwordModel> model;
  AddedTokenTrie in_raw_text, in_normalised_text;
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_TOKENIZER_H_
