#include "client/spec_file.h"

#include "common/json.h"
#include "common/text.h"
#include "rankfold/v1/job.pb.h"
#include "tests/support/plans.h"

namespace rankfold {
namespace {

absl::StatusOr<v1::JobSpec> Read(
    std::string_view text, const std::vector<std::string>& overrides = {}) {
  const Folder folder;
  return ReadSpec(folder.Write("job.yaml", text), overrides);
}

MATCHER_P(IsSpec, text, text) {
  *result_listener << (arg.ok() ? arg->DebugString() : arg.status().ToString());
  return arg.ok() && arg->SerializeAsString() ==
                         FromText<v1::JobSpec>(text).SerializeAsString();
}

TEST(SpecFileTest, ReadsYamlAndJsonWithShortForms) {
  constexpr char kExpected[] = R"(
      task: TASK_TEXT_CLASSIFICATION data { text_columns: "no" lowercase: false }
      method { dense {} } optimizer { learning_rate: 0.0005 }
      training { max_steps: 2000 seed: 0 })";
  EXPECT_THAT(Read("task: text_classification\n"
                   "data: {text_columns: no, lowercase: no, eval: }\n"
                   "method: dense\noptimizer: {learning_rate: 5e-4}\n"
                   "training: {max_steps: 2e3, seed: 0}\n"),
              IsSpec(kExpected));
  EXPECT_THAT(
      Read(R"({"task": "TASK_TEXT_CLASSIFICATION", "method": {"dense": {}},
                       "data": {"textColumns": ["no"], "lowercase": false},
                       "optimizer": {"learningRate": 0.0005},
                       "training": {"maxSteps": "2000", "seed": 0}})"),
      IsSpec(kExpected));
}

TEST(SpecFileTest, AResultsSpecCanBeSubmittedAgain) {
  const v1::JobSpec spec = Must(PlanOf("")).spec();
  EXPECT_EQ(Must(Read(ToJson(spec))).DebugString(), spec.DebugString());
}

TEST(SpecFileTest, OverridesReplaceWhatTheFileSays) {
  constexpr char kFile[] =
      "method: {comera: {target_ratio: 0.5, max_rank: 8}}\n"
      "data: {text_columns: [a], eval: e}";
  EXPECT_THAT(Read(kFile, {"method.comera.target_bytes=900", "data.eval=",
                           "data.text_columns=b,c", "data.train=a: #1=2.tsv"}),
              IsSpec(R"(method { comera { max_rank: 8 target_bytes: 900 } }
                        data { train: "a: #1=2.tsv" text_columns: ["b", "c"] })"));
  EXPECT_THAT(Read(kFile, {"method=dense", "data={train: t}"}),
              IsSpec("method { dense {} } data { train: 't' }"));
}

TEST(SpecFileTest, AnOverrideNeverChangesTheMethodInPassing) {
  EXPECT_THAT(Read("method: dense", {"method.comera.max_rank="}),
              IsSpec("method { dense {} }"));
  EXPECT_THAT(Read("method: dense", {"method.comera.max_rank=4"}),
              FailsWith("cannot go with dense"));
}

TEST(SpecFileTest, FaultsNameTheLineAndTheKey) {
  for (const auto& [text, message] :
       std::vector<std::pair<const char*, const char*>>{
           {"\ntraining:\n  epoch: 3",
            "job.yaml, line 3, training.epoch: is unknown; did you mean "
            "\"epochs\"?"},
           {"task: classify", "line 1, task: \"classify\" is unknown"},
           {"method: prodigy",
            "method.prodigy: is unknown; choose from \"comera\""},
           {"training: {epochs: 1.5}",
            "training.epochs: is \"1.5\"; write a whole"},
           {"training: {epochs: 99999999999}", "far too large"},
           {"training: {epochs: [1]}", "takes a single value"},
           {"optimizer: {learning_rate: fast}", "write a number"},
           {"training: 3", "line 1, training: needs keys and values"},
           {"task: text_classification\ntask: x",
            "line 2, task: is given twice"},
           {"method: {comera: {target_ratio: 1, target_bytes: 5}}",
            "target_bytes: cannot go with target_ratio"},
           {"data: {train: a\ntask: b", "is not valid YAML"},
           {"task: a\n---\ntask: b", "line 3: starts a second spec"},
           {"sentence\tlabel", "job.yaml, line 1: needs keys"}}) {
    EXPECT_THAT(Read(text), FailsWith(message));
  }
  EXPECT_THAT(
      Read("", {"trainig.seed=1"}),
      FailsWith("--set trainig: is unknown; did you mean \"training\"?"));
  EXPECT_THAT(Read("", {"task.x=1"}), FailsWith("--set task: has no keys"));
  EXPECT_THAT(Read("", {"task"}), FailsWith("write KEY=VALUE"));
  EXPECT_THAT(Read("", {"data.text_columns=[a"}), FailsWith("not valid YAML"));
}

TEST(JsonTest, HasNumbersShortEnumsAndNoUnmeasuredFigures) {
  EXPECT_EQ(
      ToJson(FromText<v1::Event>(R"(
                sequence: 9000000000 time { seconds: 60 }
                ranks { layers { key: "b" value { bonds: [2, 1] } }
                        layers { key: "a" value {} } })")),
      R"({"sequence":9000000000,"attempt":0,"time":"1970-01-01T00:01:00Z",)"
      R"("ranks":{"step":0,"layers":{"a":[],"b":[2,1]}}})");
  EXPECT_EQ(ToJson(FromText<v1::StageChange>("stage: STAGE_FINE_TUNE")),
            R"({"step":0,"stage":"fine_tune"})");
}

TEST(TextTest, FormatsForPeople) {
  EXPECT_EQ(FormatCount(-1234567), "-1,234,567");
  EXPECT_EQ(FormatCount(999), "999");
  EXPECT_EQ(FormatBytes(1536 << 10), "1.5 MiB");
  EXPECT_EQ(FormatSeconds(125), "2m05s");
  EXPECT_EQ(Printable("ééé", 3), "éé...");
}

}  // namespace
}  // namespace rankfold
