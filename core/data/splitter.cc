#include "core/data/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

namespace rankfold {

namespace {

using Match = std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)>;

Match NewMatch() {
  return {pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
}

bool Find(const pcre2_code* code, std::string_view text, size_t from,
          const Match& match) {
  return pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()),
                     text.size(), from, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY,
                     match.get(), nullptr) >= 0;
}

}  // namespace

absl::StatusOr<Splitter> Splitter::Compile(std::string_view pattern) {
  int error = 0;
  size_t offset = 0;
  pcre2_code* code = pcre2_compile(
      reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
      PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &error, &offset,
      nullptr);
  if (code == nullptr) {
    return absl::InvalidArgumentError("a bad regular expression");
  }
  // Without a JIT, matching is only slower.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  Splitter splitter;
  splitter.code_.reset(code, pcre2_code_free);
  return splitter;
}

void Splitter::Split(std::string_view text,
                     absl::FunctionRef<void(std::string_view)> visit) const {
  const Match match = NewMatch();
  const size_t* bounds = pcre2_get_ovector_pointer(match.get());
  size_t at = 0;
  while (at < text.size() && Find(code_.get(), text, at, match)) {
    if (bounds[0] > at) visit(text.substr(at, bounds[0] - at));
    visit(text.substr(bounds[0], bounds[1] - bounds[0]));
    at = bounds[1];
  }
  if (at < text.size()) visit(text.substr(at));
}

void Splitter::ForEachMatch(
    std::string_view text,
    absl::FunctionRef<void(std::string_view, bool)> visit) const {
  const Match match = NewMatch();
  const size_t* bounds = pcre2_get_ovector_pointer(match.get());
  size_t at = 0;
  while (at < text.size() && Find(code_.get(), text, at, match)) {
    visit(text.substr(at, bounds[0] - at), true);
    at = bounds[1];
  }
  visit(text.substr(at), false);
}

bool Splitter::Matches(std::string_view text) const {
  return Find(code_.get(), text, 0, NewMatch());
}

}  // namespace rankfold
