#include "core/train/predictions.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "common/files.h"
#include "common/job_states.h"
#include "common/status.h"
#include "core/train/evaluation.h"

namespace rankfold {
namespace {

// Single precision, so that numbers get only the digits that they have.
using Line = nlohmann::basic_json<nlohmann::ordered_map, std::vector,
                                  std::string, bool, int64_t, uint64_t, float>;

std::string Classified(const v1::DataSummary& data,
                       std::span<const Example> rows, const Logits& logits) {
  const at::Tensor all = logits.Form().softmax(1);
  std::string lines;
  for (size_t i = 0; i < rows.size(); ++i) {
    const std::span row(all.const_data_ptr<float>() + i * all.size(1),
                        all.size(1));
    Line line = {{"line", rows[i].line},
                 {"label", data.labels(static_cast<int>(
                               std::ranges::max_element(row) - row.begin()))}};
    for (int label = 0; label < data.labels_size(); ++label) {
      line["probabilities"][data.labels(label)] = row[label];
    }
    lines += line.dump() + "\n";
  }
  return lines;
}

// Joins the parts of each text, which may lie in several batches.
class TextScores {
 public:
  // Returns the lines of the texts that have ended.
  std::string Add(std::span<const Example> rows, const PackedBatch& batch,
                  const Logits& logits) {
    const std::vector<Outcome> outcomes = Outcomes(logits, batch.labels);
    std::string lines;
    int64_t next = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      if (rows[i].line != line_) lines += Finish();
      line_ = rows[i].line;
      for (; next < std::ssize(outcomes) &&
             (batch.places.empty() ? next : batch.places[next]) <
                 batch.offsets[i + 1];
           ++next) {
        loss_ += outcomes[next].loss;
        ++tokens_;
      }
    }
    return lines;
  }

  std::string Finish() {
    if (line_ == 0) return "";
    Line line = {{"line", line_}, {"tokens", tokens_}};
    if (tokens_ > 0) {
      const double mean = loss_ / static_cast<double>(tokens_);
      line["loss"] = mean;
      line["perplexity"] = std::exp(mean);
    }
    *this = {};
    return line.dump() + "\n";
  }

 private:
  int line_ = 0;
  int64_t tokens_ = 0;
  double loss_ = 0;
};

}  // namespace

absl::Status WritePredictions(Network& network, const Corpus& corpus,
                              const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const Descriptor file, Descriptor::Create(path));
  absl::Status written;
  TextScores texts;
  network.Score(corpus, [&](std::span<const Example> rows,
                            const PackedBatch& batch, const Logits& logits) {
    written.Update(
        file.Write(IsLanguageModel(batch.task)
                       ? texts.Add(rows, batch, logits)
                       : Classified(corpus.info.summary(), rows, logits)));
  });
  RETURN_IF_ERROR(written);
  return file.Write(texts.Finish());
}

}  // namespace rankfold
