#include "core/data/corpus.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/status.h"
#include "core/data/batches.h"
#include "core/data/wordpiece.h"
#include "core/plan/spec.h"
#include "tests/support/checks.h"

namespace rankfold {
namespace {

using testing::Contains;
using testing::ElementsAre;
using Lines = std::vector<std::string>;

struct Loaded {
  Vocabulary vocabulary;
  Corpus corpus;
};

absl::StatusOr<Loaded> Load(const Lines& train, const Lines& eval = {},
                            int seed = 1) {
  const Folder folder;
  v1::JobSpec spec;
  spec.set_task(v1::TASK_TEXT_CLASSIFICATION);
  spec.mutable_training()->set_seed(seed);
  spec.mutable_data()->set_train("train");
  if (!eval.empty()) spec.mutable_data()->set_eval("eval");
  InputPaths paths;
  for (const auto& [name, lines] :
       {std::pair("train", train), {"eval", eval}}) {
    paths[name] =
        folder.Write(name, "text,label\n" + absl::StrJoin(lines, "\n"));
  }
  ASSIGN_OR_RETURN(spec, ResolveSpec(spec, {}));
  ASSIGN_OR_RETURN(const ResolvedData data, ResolveData(spec, paths));
  *spec.mutable_data() = data.data;
  ASSIGN_OR_RETURN(Corpus corpus, LoadCorpus(spec, paths, data.vocabulary));
  return Loaded{data.vocabulary, std::move(corpus)};
}

// Row i has a word of its own, twice. Labels 10, 2 and x have 20, 20 and 60.
Lines HundredRows() {
  Lines rows;
  for (int i = 0; i < 100; ++i) {
    rows.push_back(absl::StrCat("w", i, "z w", i, "z,",
                                i % 5 == 0   ? "10"
                                : i % 5 == 1 ? "2"
                                             : "x"));
  }
  return rows;
}

std::vector<uint64_t> Hashes(std::span<const Example> examples) {
  std::vector<uint64_t> hashes;
  for (const Example& example : examples) hashes.push_back(example.hash);
  return hashes;
}

TEST(CorpusTest, TheHoldOutIsStratifiedSeededAndUnseenByTheVocabulary) {
  const auto [vocabulary, corpus] = Must(Load(HundredRows()));
  EXPECT_THAT(corpus.summary.labels(), ElementsAre("2", "10", "x"));
  EXPECT_EQ(corpus.train.size(), 90U);
  std::vector<int> counts(3);
  for (const Example& example : corpus.eval) {
    ++counts[example.label];
    EXPECT_GT(example.length, 4);
  }
  EXPECT_THAT(counts, ElementsAre(2, 2, 6));
  for (const Example& example : corpus.train) EXPECT_EQ(example.length, 4);
  EXPECT_NE(Hashes(Must(Load(HundredRows(), {}, 2)).corpus.eval),
            Hashes(corpus.eval));
}

TEST(CorpusTest, TheOrderOfTheFileChangesNothing) {
  Lines sorted = HundredRows();
  std::ranges::sort(sorted, {},
                    [](const std::string& row) { return row.back(); });
  const Loaded a = Must(Load(HundredRows()));
  const Loaded b = Must(Load(sorted));
  EXPECT_EQ(a.vocabulary, b.vocabulary);
  const PackedBatch first = Pack(a.corpus, a.corpus.train, 1, 1);
  const PackedBatch second = Pack(b.corpus, b.corpus.train, 1, 1);
  EXPECT_EQ(first.ids, second.ids);
  EXPECT_EQ(first.labels, second.labels);
  EXPECT_EQ(first.keys, second.keys);
}

TEST(CorpusTest, EachEpochDealsEveryRowOnceInANewOrder) {
  const Corpus corpus = Must(Load(HundredRows())).corpus;
  BatchSchedule schedule(corpus, FromText<v1::TrainingSpec>("batch_size: 32"));
  ASSERT_EQ(schedule.steps_per_epoch(), 3);
  std::array<std::vector<uint64_t>, 2> epochs;
  for (int step = 0; step < 6; ++step) {
    std::ranges::copy(Hashes(schedule.RowsOf(step)),
                      std::back_inserter(epochs[step / 3]));
  }
  EXPECT_NE(epochs[0], epochs[1]);
  for (const auto& epoch : epochs) {
    EXPECT_THAT(epoch,
                testing::UnorderedElementsAreArray(Hashes(corpus.train)));
  }
  EXPECT_EQ(schedule.RowsOf(1).front().hash, epochs[0][32]);
}

TEST(CorpusTest, EvaluationBatchesKeepToThePlannedTokens) {
  const Corpus corpus =
      Must(Load({"a,1", "b,0"}, {"a a a a a a a a,1", "a a a,0", "b b b,0"}))
          .corpus;
  EXPECT_EQ(corpus.summary.batch_tokens(), 10);
  const std::vector<Example> rows = {
      {.length = 5}, {.length = 5}, {.length = 1}};
  EXPECT_EQ(LeadingRows(rows, 10).size(), 2U);
  EXPECT_EQ(LeadingRows(rows, 11).size(), 3U);
  EXPECT_EQ(LeadingRows(rows, 2).size(), 1U);
}

TEST(CorpusTest, RefusesDataThatCannotTrain) {
  EXPECT_THAT(Load({}), FailsWith("train: has no row"));
  EXPECT_THAT(Load({"a,1", "b,1.0"}),
              FailsWith("every row has the label \"1\""));
  EXPECT_THAT(Load({"a,1", "b,2"}), FailsWith("none can be held out"));
  EXPECT_THAT(Load({"a,1", "b,2"}, {"a,-"}), FailsWith("eval: has no row"));
  EXPECT_THAT(Load({"a,yes", "b,no"}, {"a,no", "c,Yes"}),
              FailsWith("eval, line 3: no training row has the label \"Yes\""));
  Lines many;
  for (int i = 0; i < 5000; ++i) many.push_back(absl::StrCat("a,", i));
  EXPECT_THAT(Load(many), FailsWith("line 4098: the label \"4096\" is past"));
}

TEST(CorpusTest, WarnsOfLabelsThatLookLikeMistakes) {
  using testing::HasSubstr;
  Lines rows = HundredRows();
  EXPECT_THAT(Must(Load(rows)).corpus.warnings, testing::IsEmpty());
  rows.insert(rows.end(),
              {"a,NaN", "b,X.", "c,X.", "d,２", "e,２", "f,#DIV/0!"});
  EXPECT_THAT(Must(Load(rows)).corpus.warnings,
              ElementsAre(HasSubstr(R"(: "NaN". )"),
                          HasSubstr(R"(: "2", "２", "X.", "x". )"),
                          HasSubstr(R"(: "#DIV/0!". )")));
}

TEST(VocabularyTest, JoinsCommonPairsFirstAndKeepsToItsSize) {
  const WordCounts words = {{"low", 9}, {"lower", 3}, {"aaaa", 2}, {"éz", 1}};
  const Vocabulary all = BuildVocabulary(words, 100);
  EXPECT_THAT(all,
              testing::IsSupersetOf({"[UNK]", "low", "lower", "aaaa", "é"}));
  EXPECT_THAT(all, testing::Not(Contains("éz")));
  EXPECT_EQ(std::set(all.begin(), all.end()).size(), all.size());
  const Vocabulary few = BuildVocabulary(words, 16);
  EXPECT_EQ(few.size(), 16U);
  EXPECT_EQ(few.back(), "low");
  const Encoding encoding = WordPiece(few, true).Encode({{"Lower Q"}}, 10);
  Lines pieces;
  for (const int id : encoding.ids) pieces.push_back(few[id]);
  EXPECT_THAT(pieces,
              ElementsAre("[CLS]", "low", "##e", "##r", "[UNK]", "[SEP]"));
}

TEST(VocabularyTest, ReadsWindowsFilesAndRefusesOtherFormats) {
  const Folder folder;
  const Vocabulary cased = Must(ReadVocabulary(
      {"v", folder.Write("v", "[UNK]\r\n[CLS]\r\n[SEP]\r\nThe\r\n")}));
  EXPECT_THAT(cased, ElementsAre("[UNK]", "[CLS]", "[SEP]", "The"));
  EXPECT_TRUE(IsCased(cased));
  EXPECT_FALSE(IsCased({"[UNK]", "the"}));
  EXPECT_THAT(
      ReadVocabulary({"t.json", folder.Write("t", "{\n\"model\": {}\n}")}),
      FailsWith("t.json: has no line [UNK]"));
}

}  // namespace
}  // namespace rankfold
