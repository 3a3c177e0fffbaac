#ifndef RANKFOLD_CORE_DATA_PACKED_BATCH_H_
#define RANKFOLD_CORE_DATA_PACKED_BATCH_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace rankfold {

// The names of the fields that models and the shared objectives read. A task
// may add others.
namespace field {

// One for each token. For features, `ids` has each row's categories.
inline constexpr std::string_view kIds = "ids";
inline constexpr std::string_view kPositions = "positions";
inline constexpr std::string_view kTokenTypes = "token_types";
// A 32-bit seed for each token's dropout. It depends on the job's seed, the
// step, the row and the position, and not on the packing.
inline constexpr std::string_view kDropoutSeeds = "dropout_seeds";
// Row i has the tokens from offsets[i] up to offsets[i + 1].
inline constexpr std::string_view kOffsets = "offsets";
// Each row's numeric features.
inline constexpr std::string_view kNumbers = "numbers";
// The tokens at which a masked-LM head gives logits.
inline constexpr std::string_view kTargetTokens = "target_tokens";
// A class for each row of the logits.
inline constexpr std::string_view kLabels = "labels";
// A real target for each logit.
inline constexpr std::string_view kValues = "values";

}  // namespace field

// A class that only fills a batch up to its capacity. For a real target, NaN
// does that.
inline constexpr int64_t kNoLabel = -1;

// Named fields of rows that are laid end to end, with no padding between them.
class PackedBatch {
 public:
  using Ints = std::vector<int64_t>;
  using Reals = std::vector<float>;

  // The most entries that a field can have, for each row and each token.
  struct Extent {
    int64_t per_row = 0;
    double per_token = 0;
  };

  struct Field {
    std::variant<Ints, Reals> values;
    Extent extent;
    bool target = false;
  };

  // References to the fields' values stay valid as others are added.
  template <typename Values>
  Values& AddInput(std::string_view name, Extent extent) {
    return Add<Values>(name, extent, /*target=*/false);
  }
  template <typename Values>
  Values& AddTarget(std::string_view name, Extent extent) {
    return Add<Values>(name, extent, /*target=*/true);
  }

  // These throw if there is no such field.
  Ints& ints(std::string_view name) {
    return std::get<Ints>(fields_.at(std::string(name)).values);
  }
  const Ints& ints(std::string_view name) const {
    return std::get<Ints>(fields_.at(std::string(name)).values);
  }
  const Reals& reals(std::string_view name) const {
    return std::get<Reals>(fields_.at(std::string(name)).values);
  }

  // All but the offsets.
  const std::map<std::string, Field>& fields() const { return fields_; }
  const Ints& offsets() const { return offsets_; }
  int64_t tokens() const { return offsets_.back(); }

  void AddRow(int64_t length) { offsets_.push_back(tokens() + length); }

  // False if there is nothing to predict, as in an empty text.
  bool HasTargets() const;
  // So that the batch adds nothing to a loss.
  void IgnoreTargets();

  // Adds empty rows and tokens that belong to no row. Neither changes a result.
  // The shapes then depend on the arguments alone.
  void PadTo(int64_t rows, int64_t tokens);

 private:
  template <typename Values>
  Values& Add(std::string_view name, Extent extent, bool target) {
    Field& added = fields_[std::string(name)] = {Values(), extent, target};
    return std::get<Values>(added.values);
  }

  std::map<std::string, Field> fields_;
  Ints offsets_ = {0};
};

}  // namespace rankfold

#endif  // RANKFOLD_CORE_DATA_PACKED_BATCH_H_
