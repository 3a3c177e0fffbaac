#include "core/data/corpus.h"

#include <cstring>

#include "common/mapped_file.h"
#include "common/status.h"

namespace rankfold {

absl::StatusOr<Corpus> OpenCorpus(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(MappedFile opened, MappedFile::Open(path));
  const auto file = std::make_shared<const MappedFile>(std::move(opened));
  const std::string_view bytes = file->bytes();
  absl::Status damaged = absl::DataLossError(
      "the tokenised data is damaged, or from a newer version");
  CorpusFooter footer{};
  if (bytes.size() < sizeof(footer)) return damaged;
  std::memcpy(&footer, bytes.end() - sizeof(footer), sizeof(footer));
  for (const int64_t count :
       {footer.tokens, footer.train, footer.eval, footer.info_bytes}) {
    if (count < 0 || count > std::ssize(bytes)) return damaged;
  }
  const size_t examples = (footer.tokens * sizeof(int32_t) + 7) / 8 * 8;
  const size_t info = examples + (footer.train + footer.eval) * sizeof(Example);
  Corpus corpus{.storage = file};
  if (footer.format_version != CorpusFooter::kFormatVersion ||
      info + footer.info_bytes + sizeof(footer) != bytes.size() ||
      !corpus.info.ParseFromString(bytes.substr(info, footer.info_bytes))) {
    return damaged;
  }
  const auto* first = reinterpret_cast<const Example*>(bytes.data() + examples);
  corpus.tokens = file->As<const int32_t>().first(footer.tokens);
  corpus.train = std::span(first, footer.train);
  const int64_t selected = corpus.info.summary().selection_rows();
  if (selected < 0 || selected > footer.eval) return damaged;
  const std::span held_out(first + footer.train, footer.eval);
  corpus.eval = held_out.first(footer.eval - selected);
  corpus.selection = held_out.last(selected);
  return corpus;
}

}  // namespace rankfold
