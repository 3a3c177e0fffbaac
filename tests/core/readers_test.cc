#include <zlib.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/status.h"
#include "core/data/rows.h"
#include "tests/support/checks.h"

namespace rankfold {
namespace {

using Rows = std::vector<std::string>;
using testing::ElementsAre;

// Each row as "text|text=label", then the number skipped.
absl::StatusOr<Rows> Read(const std::string& name, std::string_view content,
                          std::string_view spec = "") {
  const Folder folder;
  auto job = FromText<v1::JobSpec>(
      absl::StrCat("task: TASK_TEXT_CLASSIFICATION data {", spec, "}"));
  const InputFile file{name, folder.Write("file", content),
                       job.data().encoding()};
  RETURN_IF_ERROR(DetectColumns(file, RowFormat(), job));
  Rows rows;
  ASSIGN_OR_RETURN(
      const ReadReport report,
      ForEachRow(job, RowFormat(), file, [&](const Row& row) {
        rows.push_back(absl::StrJoin(row.fields, "|") + "=" + row.label);
        return absl::OkStatus();
      }));
  if (report.skipped > 0) {
    rows.push_back(absl::StrCat(report.skipped, " skipped"));
  }
  return rows;
}

std::string Gzip(const std::string& text) {
  const Folder folder;
  gzFile file = gzopen((folder.path() / "z").c_str(), "wb");
  gzwrite(file, text.data(), text.size());
  gzclose(file);
  return Must(ReadFile(folder.path() / "z", 1 << 24));
}

std::string Utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit & 0xFF);
    bytes += static_cast<char>(big_endian ? unit & 0xFF : unit >> 8);
  }
  return bytes;
}

TEST(ReadersTest, EveryWayOfSavingGivesTheSameRows) {
  const std::string tsv = "text\tlabel\ncafé, 😀\t1\nplain\t0\n";
  const std::string json =
      R"({"text": "caf\u00e9, \ud83d\ude00", "label": 1, "x": []}

                              {"label": 0.0, "text": "plain"})";
  constexpr std::u16string_view kWide =
      u"\uFEFFtext\tlabel\r\ncafé, 😀\t1\r\nplain\t0";
  for (const std::string& content :
       Rows{tsv, Gzip(tsv), Utf16(kWide, false), Utf16(kWide, true),
            "\xEF\xBB\xBFtext\tlabel\r\ncafé, 😀\t1\r\nplain\t0",
            "text\tlabel\rcafé, 😀\t1\rplain\t0\r",
            "\n Text \tLABEL\t\n\ncafé, 😀\t 1\t\n\t\t\nplain\t0.0\n\n",
            "\"text\"\t\"label\"\n\"café, 😀\"\t1\n\"plain\"\t0\n",
            "text\tlabel\ncafé, 😀\t1\n\xEF\xBB\xBFtext\tlabel\nplain\t0\n",
            ",label,tweet\n0,1.0,\"café, 😀\"\n1,0.0,plain\n",
            "text;label\ncafé, 😀;1\nplain;0\n",
            "Reviews, 2024\nLabel\n;\ntext;label\ncafé, 😀;1\nplain;0\n",
            "sep=|\ntext|label\ncafé, 😀|1\nplain|0\n", json}) {
    EXPECT_THAT(Must(Read("data", content)),
                ElementsAre("café, 😀=1", "plain=0"))
        << content;
  }
}

TEST(ReadersTest, TheEncodingIsTheMarksOrElseTheDeclaredOne) {
  const std::string western = "encoding: 'Windows-1252'";
  EXPECT_THAT(Must(Read("f", "text,label\ncaf\xE9 \x93x\x94,1\n", western)),
              ElementsAre("café “x”=1"));
  EXPECT_THAT(Must(Read("f", "text,label\n\x93\x8C\x8B\x9E,1\n",
                        "encoding: 'shift_jis'")),
              ElementsAre("東京=1"));
  EXPECT_THAT(Must(Read("f", Utf16(u"text,label\né,1\n", false),
                        "encoding: 'utf-16le'")),
              ElementsAre("é=1"));
  EXPECT_THAT(Must(Read("f", "\xEF\xBB\xBFtext,label\né,1\n", western)),
              ElementsAre("é=1"));
}

TEST(ReadersTest, InvalidBytesNameTheirLineAndTheKey) {
  const std::string many = absl::StrJoin(Rows(100'000, "é,0\n"), "");
  for (const auto& [content, message] :
       std::vector<std::pair<std::string, const char*>>{
           {"text,label\ncaf\xE9,1\nb,0\n", "f, line 2: is not valid UTF-8"},
           {"text,label\ra,0\rb,0\rc,0\r\xFF,1\r",
            "f, line 5: is not valid UTF-8"},
           {"text,label\n" + many + "\xFF,1\n", "f, line 100002: is not valid"},
           {"label,text\n1,a\n0,\xC3", "f, line 3: is not valid UTF-8"},
           {Utf16(u"\uFEFFtext,label\n\xD83D,1\n", false),
            "f, line 2: is not valid UTF-16LE"},
           {Utf16(u"text,label\na,1\n", false), "f, line 1: has a NUL byte"}}) {
    EXPECT_THAT(Read("f", content),
                testing::AllOf(FailsWith(message), FailsWith("data.encoding")));
  }
}

TEST(ReadersTest, QuotesAreSyntaxOnlyWhereACsvWriterPutThem) {
  // That could be one row as well.
  const std::string doubtful = "text\tlabel\n\"open\ta\nshut\"\tb\n";
  EXPECT_THAT(Read("a.tsv", doubtful), FailsWith("data.quoting"));
  EXPECT_THAT(Must(Read("a.tsv", "text\tlabel\n\"open\ta\n5\" nail\tb\n")),
              ElementsAre("\"open=a", "5\" nail=b"));
  EXPECT_THAT(Must(Read("a.tsv", "text\tlabel\n\"a \"\"b\"\"\"\ta\n")),
              ElementsAre("a \"b\"=a"));
  EXPECT_THAT(
      Must(Read("a.csv",
                "text,label\r\n\"say \"\"hi\"\"\r\n\r\nnow\",a\r\n5\" nail,b")),
      ElementsAre("say \"hi\"\r\n\r\nnow=a", "5\" nail=b"));
}

TEST(ReadersTest, RefusesRowsThatAStrayQuoteHasJoined) {
  EXPECT_THAT(Read("f", "text,label\nz,0\n\"a,1\nb,0\nc 5\",1\n"),
              FailsWith("f, line 3: a quoted text holds lines"));
}

TEST(ReadersTest, ACellMayHoldLfInAFileWhoseLinesEndInCr) {
  EXPECT_THAT(Must(Read("f", "text,label\r\"a\nb\",1\rc,0\rd,0\r")),
              ElementsAre("a\nb=1", "c=0", "d=0"));
}

TEST(ReadersTest, FindsPairsAndSkipsUnlabelledRows) {
  EXPECT_THAT(Must(Read("a.tsv",
                        "index\tsentence1\tsentence2\tlabel1\tgold_label\n"
                        "0\tp\th\tx\tneutral\n1\tp\th\tx\t-\n2\tp\th\tx\t\n"
                        "3\t\t\tx\tneutral\n")),
              ElementsAre("p|h=neutral", "3 skipped"));
  EXPECT_THAT(
      Must(Read("a.jsonl",
                "{\"text\": \"c\"}\n{\"text\": \"a\", \"label\": null}\n"
                "{\"text\": \"b\", \"label\": true}")),
      ElementsAre("b=true", "2 skipped"));
}

TEST(ReadersTest, ReadsAFileWithNoHeader) {
  EXPECT_THAT(
      Must(Read("cola.tsv", "gj\t1\t\t\"Yes\nks\t0\t*\tNo\n",
                "column_names: ['source', 'label', 'mark', 'sentence']")),
      ElementsAre("\"Yes=1", "No=0"));
}

TEST(ReadersTest, RowsSurviveBufferBoundaries) {
  std::u16string text = u"\uFEFFtext,label\r\n";
  for (int row = 0; row < 60'000; ++row) text += u"😀😀😀x,1\r\n";
  const Rows rows = Must(Read("a.csv", Gzip(Utf16(text, false))));
  EXPECT_EQ(rows, Rows(60'000, "😀😀😀x=1"));
}

TEST(ReadersTest, FaultsNameTheFileAndLine) {
  const std::string gzip = Gzip("text,label\na,1\nb,2\n");
  for (const auto& [content, message] :
       std::vector<std::pair<std::string, const char*>>{
           {"", "f: is empty"},
           {"text\tlabel\na\t1\nshort\n", "f, line 3: has 1 fields, not 2"},
           {"text,label\na, b,1\n", "f, line 2: has 3 fields"},
           {"text,label\na,1\n\"open,1\nb,2\n",
            "f, line 3: a quote is not closed"},
           {"text,label\n\"a\"b,1\n",
            "f, line 2: text follows a closing quote"},
           {"text,label\n\xCF\xF0\xE8\xE2\xE5\xF2,1\n",
            "f, line 2: is not valid UTF-8"},
           {std::string("text,\0label", 11), "f, line 1: has a NUL byte"},
           {"text,label\n" + std::string(5 << 20, 'a'), "f, line 2: is longer"},
           {gzip.substr(0, gzip.size() - 6), "f: the gzip data is damaged"},
           {"PK\x03\x04rest", "f: is a ZIP archive"},
           {"text,text,label\na,b,1\n", "f: has two columns named \"text\""},
           {"a,b,label\n1,2,3\n", "data.text_columns: cannot be detected"},
           {"message,spam\nhello,n\nreview,y\nmore,n\n",
            "data.label_column: cannot be detected"},
           {"good film,1\n", "data.label_column: cannot be detected"},
           {"[{\"text\":\"a\",\"label\":1},{\"text\":}]",
            "f, row 2: is not a JSON"},
           {"{\"text\":\"a\",\"label\":1}\n{\"text\":",
            "f, line 2: is not a JSON"},

           {"{\"text\":\"a\",\"label\":[1]}",
            "f, line 1: \"label\" holds an array"}}) {
    EXPECT_THAT(Read("f", content), FailsWith(message));
  }
  EXPECT_THAT(Read("f.jsonl", "// a comment\n{\"text\": \"a\"}"),
              FailsWith("f.jsonl, line 1: is not a JSON object"));
  EXPECT_THAT(Read("f", "text,label\na,1\n", "text_columns: 'txt'"),
              FailsWith("f has no column \"txt\"; did you mean \"text\"?"));
  EXPECT_THAT(Read("f", "text,label\na,1\n", "text_columns: 'label'"),
              FailsWith("as data.label_column does"));
}

}  // namespace
}  // namespace rankfold
