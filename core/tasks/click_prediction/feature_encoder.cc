#include "core/tasks/click_prediction/feature_encoder.h"

#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "common/files.h"
#include "common/job_states.h"
#include "common/json_file.h"
#include "common/sha256.h"
#include "common/status.h"
#include "core/data/line_reader.h"
#include "core/data/values.h"

namespace rankfold {
namespace {

constexpr char kFile[] = "preprocessing.json";
// Version 2 lists categories by their hashes, and may leave a number
// uncompressed.
constexpr int kFormatVersion = 2;
// A column with more distinct values is hashed, which bounds the memory.
constexpr size_t kMaxListedValues = 100'000;
// A table that grows from job to job stops here.
constexpr size_t kMaxGrownValues = 1'000'000;
constexpr int64_t kMaxHashedRows = 10'000'000;
constexpr size_t kMaxValueBytes = 200;
constexpr double kMaxDeviations = 10;

// Nothing for a missing one.
absl::StatusOr<std::optional<double>> NumberIn(const std::string& name,
                                               const std::string& text) {
  if (IsMissing(text)) return std::nullopt;
  const absl::StatusOr<double> number = ParseNumber(text);
  if (number.ok()) return *number;
  return absl::InvalidArgumentError(
      absl::StrCat("in ", Quote(name), ", ", number.status().message()));
}

// Counts span many orders of magnitude, and may be negative.
double Compressed(double number) {
  return std::copysign(std::log1p(std::abs(number)), number);
}

// So that a model does not hold its users' addresses or ids.
std::string HashOfCategory(std::string_view value) {
  return Sha256Of(value).substr(0, 16);
}

class NumberTally {
 public:
  void Add(std::optional<double> number) {
    const double compressed = Compressed(number.value_or(0));
    rows_ += 1;
    sum_ += compressed;
    squares_ += compressed * compressed;
    if (!number) return;
    least_ = std::min(least_, *number);
    most_ = std::max(most_, *number);
  }

  Json Describe(const std::string& name) const {
    // A logarithm would flatten times, years and the like, which lie far from
    // 0.
    const double range = most_ - least_;
    if (range > 0 && range < std::min(std::abs(least_), std::abs(most_))) {
      return {{"name", name},
              {"linear", true},
              {"mean", least_ + range / 2},
              {"deviation", range / 4}};
    }
    // Rounded, so that the order of the sums does not show.
    const auto rounded = [](double value) {
      return std::round(value * 1e4) / 1e4;
    };
    const double mean = sum_ / rows_;
    const double deviation =
        rounded(std::sqrt(std::max(0.0, squares_ / rows_ - mean * mean)));
    return {{"name", name},
            {"mean", rounded(mean)},
            {"deviation", deviation > 0 ? deviation : 1}};
  }

 private:
  double rows_ = 0, sum_ = 0, squares_ = 0;
  double least_ = std::numeric_limits<double>::max();
  double most_ = std::numeric_limits<double>::lowest();
};

using ValueCounts = absl::flat_hash_map<std::string, int64_t>;

// The commonest first. Values seen once share row 0 with unseen ones, which
// trains that row.
std::vector<std::string> RepeatedValues(const ValueCounts& counts) {
  std::vector<std::pair<int64_t, std::string>> common;
  for (const auto& [value, count] : counts) {
    if (count > 1) common.emplace_back(-count, value);
  }
  std::ranges::sort(common);
  std::vector<std::string> values;
  values.reserve(common.size());
  for (auto& [count, value] : common) values.push_back(std::move(value));
  return values;
}

Json DescribeCategory(const std::string& name, const ValueCounts& counts) {
  Json hashes = Json::array();
  for (const std::string& value : RepeatedValues(counts)) {
    hashes.push_back(HashOfCategory(value));
  }
  return {{"name", name}, {"hashes", hashes}};
}

absl::StatusOr<std::string> Learn(const EncoderSources& sources) {
  const v1::DataSpec& data = sources.spec.data();
  const int numbers = data.numeric_columns_size();
  const int categories = data.categorical_columns_size();
  if (!data.table_rows().empty() && data.table_rows_size() != categories) {
    return FieldError(
        "data.table_rows",
        absl::StrCat("has ", data.table_rows_size(), " sizes for ", categories,
                     " categorical columns; give one for each"));
  }
  std::vector<NumberTally> tallies(numbers);
  std::vector<ValueCounts> counts(categories);
  std::vector<bool> hashed(categories, !data.table_rows().empty());
  int64_t rows = 0;
  RETURN_IF_ERROR(sources.training_rows([&](const Row& row) -> absl::Status {
    ++rows;
    for (int i = 0; i < numbers; ++i) {
      ASSIGN_OR_RETURN(const auto number,
                       NumberIn(data.numeric_columns(i), row.fields[i]));
      tallies[i].Add(number);
    }
    for (int i = 0; i < categories; ++i) {
      if (hashed[i]) continue;
      const std::string& value = row.fields[numbers + i];
      ++counts[i][NormaliseLabel(value)];
      hashed[i] =
          counts[i].size() > kMaxListedValues || value.size() > kMaxValueBytes;
      if (hashed[i]) counts[i] = {};
    }
    return absl::OkStatus();
  }));
  Json json = {{"format_version", kFormatVersion}, {"numeric", Json::array()}};
  for (int i = 0; i < numbers; ++i) {
    json["numeric"].push_back(tallies[i].Describe(data.numeric_columns(i)));
  }
  for (int i = 0; i < categories; ++i) {
    const std::string& name = data.categorical_columns(i);
    const int64_t size = data.table_rows().empty()
                             ? std::min(rows, kMaxHashedRows)
                             : data.table_rows(i);
    json["categorical"].push_back(
        hashed[i] ? Json{{"name", name}, {"hashed_rows", size}}
                  : DescribeCategory(name, counts[i]));
  }
  return json.dump() + "\n";
}

struct FeatureEncoder {
  struct Number {
    std::string name;
    double mean, deviation;
    bool linear;
  };
  struct Category {
    std::string name;
    int64_t rows;
    bool hashed;
    // Whether the keys of `ids` are hashes.
    bool by_hash;
    absl::flat_hash_map<std::string, int32_t> ids;
  };

  static absl::StatusOr<FeatureEncoder> Read(std::string_view name,
                                             std::string_view text) {
    return ReadJson(
        name, text, [&](const Json& json) -> absl::StatusOr<FeatureEncoder> {
          FeatureEncoder encoder;
          bool sound = json.at("format_version") >= 1 &&
                       json["format_version"] <= kFormatVersion &&
                       !json.at("categorical").empty();
          for (const Json& column : json.at("numeric")) {
            encoder.numbers.push_back({column.at("name"), column.at("mean"),
                                       column.at("deviation"),
                                       ValueOr(column, "linear", false)});
            sound &= encoder.numbers.back().deviation > 0;
          }
          for (const Json& column : json.at("categorical")) {
            Category& category = encoder.categories.emplace_back(Category{
                column.at("name"), ValueOr<int64_t>(column, "hashed_rows", 1),
                column.contains("hashed_rows"), column.contains("hashes")});
            for (const Json& value :
                 ValueOr(column, category.by_hash ? "hashes" : "values",
                         Json::array())) {
              category.ids[value.get<std::string>()] =
                  static_cast<int32_t>(category.rows++);
            }
            sound &= category.rows > 0 && category.rows < int64_t{1} << 31;
          }
          if (!sound) {
            return DataError(name,
                             "is damaged, or from a newer Rankfold; download "
                             "it again, or upgrade");
          }
          return encoder;
        });
  }

  absl::StatusOr<EncodedRow> operator()(const Row& row) const {
    EncodedRow encoded{
        .examples = {{.length = static_cast<int32_t>(row.fields.size())}}};
    for (size_t i = 0; i < categories.size(); ++i) {
      const Category& category = categories[i];
      const std::string value = NormaliseLabel(row.fields[numbers.size() + i]);
      int32_t& id = encoded.tokens.emplace_back();
      if (category.hashed) {
        id = static_cast<int32_t>(
            crc32_z(0, reinterpret_cast<const Bytef*>(value.data()),
                    value.size()) %
            category.rows);
      } else if (const auto found = category.ids.find(
                     category.by_hash ? HashOfCategory(value) : value);
                 found != category.ids.end()) {
        id = found->second;
      } else {
        ++encoded.unknown;
      }
    }
    for (size_t i = 0; i < numbers.size(); ++i) {
      ASSIGN_OR_RETURN(const auto number,
                       NumberIn(numbers[i].name, row.fields[i]));
      const double value = numbers[i].linear ? number.value_or(numbers[i].mean)
                                             : Compressed(number.value_or(0));
      const double scaled =
          std::clamp((value - numbers[i].mean) / numbers[i].deviation,
                     -kMaxDeviations, kMaxDeviations);
      encoded.tokens.push_back(
          std::bit_cast<int32_t>(static_cast<float>(scaled)));
    }
    return encoded;
  }

  std::vector<Number> numbers;
  std::vector<Category> categories;
};

absl::StatusOr<std::string> StoredBy(const Pretrained& model) {
  if (model.files().contains(kFile)) {
    return ReadFile(model.files().at(kFile), size_t{1} << 30);
  }
  return DataError(model.name(),
                   "has no preprocessing.json; download the model again");
}

// Once there are too many, the rarest are forgotten.
void CountNewValue(const std::string& hash, ValueCounts& counts) {
  ++counts[hash];
  if (counts.size() <= 2 * kMaxListedValues) return;
  for (int64_t least = 1; counts.size() > kMaxListedValues; least *= 2) {
    absl::erase_if(counts,
                   [&](const auto& entry) { return entry.second <= least; });
  }
}

// The model's preprocessing, with a row for each new id after its own.
absl::StatusOr<std::string> WithNewIds(const EncoderSources& sources,
                                       const std::string& stored,
                                       v1::DataSummary& summary) {
  ASSIGN_OR_RETURN(const auto known, FeatureEncoder::Read(kFile, stored));
  std::vector<ValueCounts> counts(known.categories.size());
  RETURN_IF_ERROR(sources.training_rows([&](const Row& row) {
    for (size_t i = 0; i < counts.size(); ++i) {
      const FeatureEncoder::Category& category = known.categories[i];
      if (category.hashed) continue;
      const std::string value =
          NormaliseLabel(row.fields[known.numbers.size() + i]);
      const std::string hash = HashOfCategory(value);
      if (!category.ids.contains(category.by_hash ? hash : value)) {
        CountNewValue(hash, counts[i]);
      }
    }
    return absl::OkStatus();
  }));
  Json json = Json::parse(stored);
  json["format_version"] = kFormatVersion;
  for (size_t i = 0; i < counts.size(); ++i) {
    summary.add_new_table_rows(0);
    if (known.categories[i].hashed) continue;
    Json& column = json["categorical"][i];
    if (!known.categories[i].by_hash) {
      column["hashes"] = Json::array();
      for (const Json& value : ValueOr(column, "values", Json::array())) {
        column["hashes"].push_back(HashOfCategory(value.get<std::string>()));
      }
      column.erase("values");
    }
    Json& hashes = column["hashes"];
    const size_t before = hashes.size();
    for (const std::string& hash : RepeatedValues(counts[i])) {
      if (hashes.size() < kMaxGrownValues) hashes.push_back(hash);
    }
    summary.set_new_table_rows(static_cast<int>(i),
                               static_cast<int64_t>(hashes.size() - before));
  }
  return json.dump() + "\n";
}

}  // namespace

absl::Status InheritFeatureColumns(const Pretrained& pretrained,
                                   v1::DataSpec& data) {
  ASSIGN_OR_RETURN(const std::string text, StoredBy(pretrained));
  ASSIGN_OR_RETURN(const auto encoder,
                   FeatureEncoder::Read(pretrained.name() + "/" + kFile, text));
  const auto inherit = [](const char* field, const auto& columns, auto& names) {
    const bool given = !names.empty();
    for (size_t i = 0; !given && i < columns.size(); ++i) {
      names.Add(std::string(columns[i].name));
    }
    if (std::ssize(columns) == names.size()) return absl::OkStatus();
    return FieldError(field,
                      absl::StrCat("the pretrained model has ", columns.size(),
                                   "; name as many, or remove it"));
  };
  RETURN_IF_ERROR(inherit("data.numeric_columns", encoder.numbers,
                          *data.mutable_numeric_columns()));
  RETURN_IF_ERROR(inherit("data.categorical_columns", encoder.categories,
                          *data.mutable_categorical_columns()));
  if (data.table_rows().empty()) return absl::OkStatus();
  return FieldError("data.table_rows",
                    "the pretrained model decides this; remove it");
}

absl::StatusOr<RowEncoder> MakeFeatureEncoder(const EncoderSources& sources,
                                              internal::CorpusInfo& info) {
  std::string& text = (*info.mutable_files())[kFile];
  ASSIGN_OR_RETURN(text, sources.pretrained == nullptr
                             ? Learn(sources)
                             : StoredBy(*sources.pretrained));
  if (sources.pretrained != nullptr && Trains(sources.spec)) {
    ASSIGN_OR_RETURN(text, WithNewIds(sources, text, *info.mutable_summary()));
  }
  ASSIGN_OR_RETURN(FeatureEncoder encoder, FeatureEncoder::Read(kFile, text));
  for (const auto& category : encoder.categories) {
    info.mutable_summary()->add_table_rows(category.rows);
  }
  return encoder;
}

}  // namespace rankfold
