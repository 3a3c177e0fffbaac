#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "core/plan/planned_model.h"
#include "core/schema/fusion.h"
#include "core/schema/model_size.h"
#include "core/schema/shapes.h"
#include "tests/support/plans.h"

namespace rankfold {
namespace {

using testing::ElementsAre;

TEST(PlanTest, Encoder6HasThePapersShapesAndCounts) {
  const v1::Plan plan = Must(PlanOf("model { preset: 'encoder-6' }"));
  EXPECT_THAT(plan.layers(0).row_modes(), ElementsAre(16, 20, 10, 10));
  EXPECT_EQ(plan.layers(0).parameters(), 167'808);
  EXPECT_THAT(plan.layers(1).ranks(), ElementsAre(12, 30, 30, 30, 12));
  EXPECT_EQ(plan.layers(1).parameters(), 20'448);
  EXPECT_THAT(plan.layers(5).column_modes(), ElementsAre(12, 16, 16));
  EXPECT_EQ(plan.layers(5).parameters(), 28'960);
  EXPECT_EQ(plan.layers(6).parameters(), 28'960);
  EXPECT_EQ(plan.size().core_parameters(), 1'026'528);
  EXPECT_EQ(plan.size().parameters(), 1'026'528 + 459'267);
  EXPECT_EQ(plan.size().dense_parameters(), 66'957'315);
  EXPECT_DOUBLE_EQ(plan.size().tensorised_compression_ratio(),
                   66'498'048 / 1'026'528.0);

  const v1::Plan dense =
      Must(PlanOf("model { preset: 'encoder-6' } method { dense {} }"));
  EXPECT_EQ(dense.size().parameters(), 66'957'315);
  EXPECT_FALSE(dense.size().has_tensorised_compression_ratio());
}

TEST(PlanTest, AnySizeFactorisesWithLittlePadding) {
  EXPECT_THAT(Factorise(1024, 2), ElementsAre(32, 32));
  EXPECT_THAT(Factorise(768, 3), ElementsAre(12, 8, 8));
  EXPECT_THAT(Factorise(1009, 2), ElementsAre(32, 32));
  for (int64_t size = 1; size < 70'000; size += 1 + size / 50) {
    for (int count = 1; count <= 8; ++count) {
      const std::vector<int> factors = Factorise(size, count);
      const int64_t product = Product(Shape(factors.begin(), factors.end()));
      ASSERT_EQ(factors.size(), count);
      ASSERT_GE(product, size);
      ASSERT_LT(product, 2 * size);
    }
  }
}

TEST(PlanTest, ALayerThatWouldGrowStaysDense) {
  const v1::LayerPlan layer = PlanTt("small", 16, 16, {.max_rank = 24});
  EXPECT_EQ(layer.format(), v1::LayerPlan::FORMAT_DENSE);
  EXPECT_THAT(layer.note(), testing::HasSubstr("stays dense"));
  EXPECT_THAT(PlanOf("method { comera { max_rank: 512 order: 1 } }"),
              FailsWith("method.comera.max_rank: no layer is smaller"));
}

TEST(PlanTest, StepsFollowTheShorterLimit) {
  const auto steps = [](const char* training) {
    return Must(PlanOf(absl::StrCat("training {", training, "}")))
        .total_steps();
  };
  EXPECT_EQ(steps("batch_size: 1"), 3 * 1000);
  EXPECT_EQ(steps("batch_size: 10"), 15 * 100);
  EXPECT_EQ(steps(""), 20 * 16);
  EXPECT_EQ(steps("batch_size: 500"), 20 * 2);
  EXPECT_EQ(steps("max_steps: 500"), 500);
  EXPECT_EQ(steps("max_steps: 500 epochs: 2"), 32);
  EXPECT_EQ(steps("max_steps: 5 epochs: 2"), 5);
}

TEST(PlanTest, ThePapersRuleIsChosenByItsNameOrItsKeys) {
  const auto comera = [](const char* keys) {
    return Must(PlanOf(absl::StrCat("method { comera { ", keys,
                                    " } } training { max_steps: 4000 }")))
        .spec()
        .method()
        .comera();
  };
  EXPECT_EQ(comera("").rank_control(), v1::ComeraSpec::RANK_CONTROL_SALIENCY);
  EXPECT_FALSE(comera("").has_gate_learning_rate());
  for (const char* keys : {"rank_control: RANK_CONTROL_PAPER",
                           "size_penalty: 0.1", "gate_learning_rate: 0.005"}) {
    EXPECT_EQ(comera(keys).rank_control(), v1::ComeraSpec::RANK_CONTROL_PAPER);
    EXPECT_DOUBLE_EQ(comera(keys).gate_learning_rate(), 0.005);
  }
  EXPECT_FALSE(PlanOf("method { comera { rank_control: RANK_CONTROL_SALIENCY "
                      "size_penalty: 0.1 } }")
                   .ok());
}

TEST(PlanTest, WarnsOfAWarmUpLongerThanTheRun) {
  EXPECT_THAT(Must(PlanOf("")).warnings(), testing::IsEmpty());
  EXPECT_THAT(Must(PlanOf("optimizer { warmup_steps: 321 }")).warnings(),
              ElementsAre(testing::HasSubstr("never reaches its peak")));
}

TEST(PlanTest, AResolvedSpecResolvesToItself) {
  const v1::JobSpec spec = Must(PlanOf("model { preset: 'encoder-6' }")).spec();
  EXPECT_EQ(Must(ResolveSpec(spec, {99})).DebugString(), spec.DebugString());
}

TEST(PlanTest, BadValuesAreRefusedByField) {
  for (const auto& [spec, message] :
       std::vector<std::pair<const char*, const char*>>{
           {"model { preset: 'encoder-smal' }",
            "did you mean \"encoder-small\""},
           {"model { heads: 7 }", "model.heads: 7 does not divide"},
           {"model { heads: 0 }", "model.heads: is 0"},
           {"model { positions: 64 }", "model.positions: is 64"},
           {"model { dropout: nan }", "model.dropout: is nan"},
           {"data { eval: 'e' holdout: 0.2 }", "data.holdout: has no effect"},
           {"data { text_columns: ['a', 'b', 'c'] }", "data.text_columns"},
           {"method { comera { target_ratio: 0 } }", "target_ratio: is 0"},
           {"method { comera { target_bytes: -1 } }", "target_bytes: is -1"},
           {"method { comera { max_rank: 4 min_rank: 5 } }", "min_rank: is 5"},
           {"optimizer { learning_rate: inf }", "optimizer.learning_rate"},
           {"training { batch_size: 0 }", "training.batch_size"},
           {"precision: 9", "precision: this server does not know"},
           {"resources { threads: -2 }", "resources.threads"}}) {
    EXPECT_THAT(PlanOf(spec), FailsWith(message));
  }
  EXPECT_THAT(ResolveSpec({}, {}),
              testing::AllOf(FailsWith("task: is required"),
                             FailsWith("data.train: is")));
}

TEST(PlanTest, ANewerClientsSettingIsRefused) {
  v1::JobSpec spec = Must(PlanOf("")).spec();
  v1::TrainingSpec::GetReflection()
      ->MutableUnknownFields(spec.mutable_training())
      ->AddVarint(99, 1);
  EXPECT_THAT(ResolveSpec(spec, {}), FailsWith("training: has a setting"));
}

TEST(ErrorsTest, ManyFaultsStillFitInMetadata) {
  FieldErrors errors;
  for (int i = 0; i < 500; ++i) errors.Add("field", std::string(50, 'x'));
  const google::rpc::Status proto = ToProto(errors.ToStatus());
  EXPECT_LT(proto.ByteSizeLong(), 4096U);
  EXPECT_THAT(proto.message(), testing::EndsWith(" more"));
  EXPECT_EQ(ReasonOf(FromProto(proto)), "INVALID_SPEC");
  EXPECT_EQ(ToProto(absl::InternalError("a\x1b[2J\xff")).message(),
            "a\\x1b[2J\\xff");
}

TEST(PlanTest, PresetsHaveThePapersSizes) {
  const v1::ModelSize codebert =
      Must(PlanOf("task: TASK_MASKED_LM model { preset: 'codebert-large' }",
                  50265))
          .size();
  EXPECT_EQ(codebert.core_parameters(), 28'975'104);
  EXPECT_GT(codebert.compression_ratio(), 4.2);
  for (const auto& [preset, millions] :
       {std::pair("20m", 19.5), {"60m", 58.1}, {"100m", 100.0}}) {
    const v1::Plan plan =
        Must(PlanOf(absl::StrCat("task: TASK_CAUSAL_LM model { preset: 'llama-",
                                 preset, "' }"),
                    32000));
    EXPECT_NEAR(plan.size().dense_parameters() / 1e6, millions, 0.1);
  }
}

TEST(PlanTest, PatternsChooseTheLayers) {
  const auto tensorised = [](const char* patterns) {
    return InitialRanks(Must(PlanOf(absl::StrCat("method { comera { layers: [",
                                                 patterns, "] } }"))))
        .size();
  };
  EXPECT_EQ(tensorised(""), 14U);
  EXPECT_EQ(tensorised("'*.attention.*'"), 8U);
  EXPECT_EQ(tensorised("'!*embeddings*'"), 13U);
  EXPECT_EQ(tensorised("'*.attention.*', '!*.layer.0.*'"), 4U);
  EXPECT_THAT(PlanOf("method { comera { layers: 'query' } }"),
              FailsWith("\"query\" matches no layer"));
}

TEST(PlanTest, AHalfOfABlockFusesIfItsFactorsPayForIt) {
  const TransformerBlock encoder =
      GraphOf(Must(PlanOf(""))).transformer()->blocks[0];
  const TransformerBlock decoder =
      GraphOf(Must(PlanOf("task: TASK_CAUSAL_LM"))).transformer()->blocks[0];
  BlockRanks ranks{.query = 99,
                   .key = 8,
                   .value = 8,
                   .attention_output = 99,
                   .up = 4,
                   .down = 0};
  EXPECT_TRUE(FusesAttention(encoder, ranks, 4));
  EXPECT_FALSE(FusesAttention(encoder, ranks, 3));
  EXPECT_TRUE(FusesAttention(decoder, ranks, 3));
  EXPECT_TRUE(FusesFeedForward(ranks));
  ranks.query = ranks.up = std::nullopt;
  EXPECT_TRUE(FusesAttention(encoder, ranks, 8));
  EXPECT_FALSE(FusesAttention(encoder, ranks, 7));
  EXPECT_FALSE(FusesAttention(decoder, ranks, 8));
  EXPECT_TRUE(FusesFeedForward(ranks));
  ranks.key = ranks.down = std::nullopt;
  EXPECT_FALSE(FusesAttention(encoder, ranks, 99));
  EXPECT_FALSE(FusesFeedForward(ranks));
}

TEST(PlanTest, ASettingOfAnotherTaskIsRefused) {
  EXPECT_THAT(PlanOf("model { preset: 'llama-tiny' }"),
              FailsWith("is for another task"));
  EXPECT_THAT(PlanOf("model { rope_theta: 5 }"),
              FailsWith("model.rope_theta: has no effect"));
  EXPECT_THAT(PlanOf("task: TASK_CAUSAL_LM model { key_value_heads: 3 }"),
              FailsWith("3 does not divide model.heads"));
}

}  // namespace
}  // namespace rankfold
