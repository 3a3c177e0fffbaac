#include "client/report/html.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/text.h"

namespace rankfold {
namespace {

constexpr char kHead[] = R"html(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff;
  max-width: 1180px; margin: 0 auto; padding: 12px 24px 48px; }
h1, h2, p { overflow-wrap: anywhere; }
td { overflow-wrap: break-word; max-width: 40em; }
h2 { margin-top: 36px; }
figure { margin: 12px 0; }
figcaption, summary { font-weight: 600; }
small, th { color: #566273; font-weight: 400; }
svg { display: block; width: 100%; }
svg text { font-size: 12px; fill: #566273; }
.charts { display: grid; gap: 0 28px;
  grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)); }
.tables { display: flex; flex-wrap: wrap; gap: 0 44px; align-items: flex-start; }
.tables section { max-width: 100%; }
h3 { margin: 18px 0 0; font-size: 1em; }
.key { margin-left: 12px; white-space: nowrap; display: inline-block; }
.table { overflow-x: auto; margin: 12px 0; }
table { border-collapse: collapse; }
th, td { text-align: left; vertical-align: top; padding: 4px 22px 4px 0;
  border-bottom: 1px solid #e3e7ed; }
</style>
)html";

}  // namespace

std::string Escape(std::string_view text) {
  return absl::StrReplaceAll(
      Printable(text, 8192),
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

std::string HtmlTable(const Rows& rows) {
  std::string out = R"(<div class="table"><table>)";
  for (size_t row = 0; row < rows.size(); ++row) {
    out += "<tr>";
    for (size_t column = 0; column < rows[row].size(); ++column) {
      const char* tag = row == 0 || column == 0 ? "th>" : "td>";
      absl::StrAppend(&out, "<", tag, Escape(rows[row][column]), "</", tag);
    }
    out += "</tr>\n";
  }
  return out + "</table></div>\n";
}

std::string HtmlPage(std::string_view title, std::string_view body) {
  return absl::StrCat(kHead, "<title>", Escape(title),
                      "</title></head><body>\n<h1>", Escape(title), "</h1>\n",
                      body, "</body></html>\n");
}

}  // namespace rankfold
