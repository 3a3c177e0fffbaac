#include "core/data/augmenter.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "tests/support/checks.h"

namespace rankfold {
namespace {

using Texts = std::vector<std::string>;

Augmenter AugmenterOf(const Texts& texts) {
  return Must(Augmenter::Create([&](RowVisitor visit) -> absl::Status {
    for (const std::string& text : texts) {
      RETURN_IF_ERROR(visit({.fields = {text}}));
    }
    return absl::OkStatus();
  }));
}

std::string Altered(Augmenter& augmenter, const std::string& text, int copy) {
  return augmenter.Copy({.fields = {text}}, copy).fields.at(0);
}

TEST(AugmenterTest, ReplacesAThirdOfTheWordsAsOftenAsTheRowsHaveThem) {
  Augmenter augmenter = AugmenterOf({"a a b", "a"});
  const Texts words = absl::StrSplit(
      Altered(augmenter, absl::StrJoin(Texts(10'000, "x"), " "), 0), ' ');
  ASSERT_EQ(words.size(), 10'000U);
  EXPECT_NEAR(std::ranges::count(words, "a"), 2250, 150);
  EXPECT_NEAR(std::ranges::count(words, "b"), 750, 100);
  EXPECT_NEAR(std::ranges::count(words, "x"), 7000, 150);
}

TEST(AugmenterTest, ChangesEachTextAndKeepsItsPunctuation) {
  Augmenter augmenter = AugmenterOf({"new!"});
  for (int copy = 0; copy < 20; ++copy) {
    const Row made = augmenter.Copy(
        {.fields = {"«don't»?", "(été)", ":-)"}, .label = "yes", .line = 7},
        copy);
    EXPECT_THAT(made.fields, testing::ElementsAre("«new»?", "(new)", ":-)"));
    EXPECT_EQ(made.label, "");
    EXPECT_EQ(made.line, 7);
  }
  Augmenter without_words = AugmenterOf({"...", std::string(100, 'a')});
  EXPECT_EQ(Altered(without_words, "as it was", 0), "as it was");
}

TEST(AugmenterTest, FindsWordsInTextWithoutSpaces) {
  Augmenter augmenter = AugmenterOf({"x"});
  std::set<std::string> made;
  for (int copy = 0; copy < 100; ++copy) {
    made.insert(Altered(augmenter, "我们喜欢音乐", copy));
  }
  EXPECT_THAT(made, testing::IsSupersetOf({"x喜欢音乐", "我们x音乐"}));
}

TEST(AugmenterTest, TheRowsOrderChangesNothingEvenPastTheSample) {
  Texts texts;
  for (int i = 0; i < 100'000; ++i) texts.push_back(absl::StrCat("a b w", i));
  Augmenter forward = AugmenterOf(texts);
  std::ranges::reverse(texts);
  Augmenter backward = AugmenterOf(texts);
  const std::string text = absl::StrJoin(Texts(100, "x"), " ");
  EXPECT_EQ(Altered(forward, text, 0), Altered(backward, text, 0));
  EXPECT_NE(Altered(forward, text, 0), Altered(forward, text, 1));
}

}  // namespace
}  // namespace rankfold
