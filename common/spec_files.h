#ifndef RANKFOLD_COMMON_SPEC_FILES_H_
#define RANKFOLD_COMMON_SPEC_FILES_H_

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "rankfold/v1/spec.pb.h"

namespace rankfold {

inline constexpr int64_t kMaxInputBytes = int64_t{16} << 30;

// The last of a model's files to be written. It lists the others.
inline constexpr char kResultFile[] = "result.json";
inline constexpr int kResultFormatVersion = 1;

inline constexpr char kOnnxFile[] = "model.onnx";

inline constexpr char kPeftWeightsFile[] = "adapter_model.safetensors";

inline constexpr char kPredictionsFile[] = "predictions.jsonl";

// The name of a data file that has come through a pipe.
inline constexpr char kPipedFile[] = "<stdin>";

// A value of `data.tokenizer` that names no file.
inline constexpr char kBytesTokenizer[] = "bytes";
// Starts a `model.pretrained` that names an earlier job.
inline constexpr std::string_view kJobPrefix = "job:";
// Starts a value of a job's inputs that is no hash, but a file in a data root.
// Then come a digest of the file's version, a colon and its path.
inline constexpr std::string_view kFileReference = "file:";

// What a model may have beside its configuration and weights, to turn input
// into ids and back.
inline constexpr std::array kPreprocessingFiles = {
    "tokenizer.json",      "tokenizer_config.json", "vocab.txt",
    "preprocessing.json",  "added_tokens.json",     "special_tokens_map.json",
    "chat_template.jinja", "chat_template.json",    "generation_config.json"};

// Marks a PEFT adapter.
inline constexpr char kAdapterFile[] = "adapter_config.json";

// Where a sentence-embedding model says how it pools.
inline constexpr char kPoolingFile[] = "1_Pooling/config.json";

// Among a job's model files, starts the names of its teacher's.
inline constexpr std::string_view kTeacherPrefix = "teacher/";
// The teacher's tokenised data, after that prefix.
inline constexpr std::string_view kTeacherCorpus = "corpus";

// Among an adapter's files, starts the names of its base's weights.
inline constexpr std::string_view kBasePrefix = "base/";

// Follows a model's name in a key of `inputs`. See CreateJobRequest.
inline constexpr std::string_view kOriginSuffix = "/@origin";

inline bool IsWeightsFile(std::string_view name) {
  return name.starts_with("model") && name.ends_with(".safetensors") &&
         name.find('/') == std::string_view::npos;
}

// Whether a file of a model's folder is one that a job reads.
inline bool IsModelFile(std::string_view name) {
  if (name.starts_with(kBasePrefix)) {
    return IsWeightsFile(name.substr(kBasePrefix.size()));
  }
  return name == "config.json" || name == kPoolingFile ||
         name == kAdapterFile ||
         std::ranges::count(kPreprocessingFiles, name) > 0 ||
         IsWeightsFile(name);
}

struct SpecFile {
  // Such as "data.train".
  std::string field;
  std::string name;
};

// The data files that a spec names.
inline std::vector<SpecFile> FilesOf(const v1::JobSpec& spec) {
  std::vector<SpecFile> files = {
      {"data.train", spec.data().train()},
      {"data.eval", spec.data().eval()},
      {"distillation.unlabelled", spec.distillation().unlabelled()},
      {"data.tokenizer", spec.data().tokenizer()}};
  if (spec.data().tokenizer() == kBytesTokenizer) files.pop_back();
  std::erase_if(files, [](const SpecFile& file) { return file.name.empty(); });
  return files;
}

// Starts the keys, among a job's inputs, of the shards that stand for `file`.
inline std::string ShardPrefix(const SpecFile& file) {
  return file.field + "/";
}

// Whether the teacher is another model than `model.pretrained`.
inline bool HasOwnTeacher(const v1::JobSpec& spec) {
  const std::string& teacher = spec.distillation().teacher();
  return !teacher.empty() && teacher != spec.model().pretrained();
}

// The models that a spec names.
inline std::vector<SpecFile> ModelsOf(const v1::JobSpec& spec) {
  std::vector<SpecFile> models;
  if (!spec.model().pretrained().empty()) {
    models.push_back({"model.pretrained", spec.model().pretrained()});
  }
  if (HasOwnTeacher(spec)) {
    models.push_back({"distillation.teacher", spec.distillation().teacher()});
  }
  return models;
}

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_SPEC_FILES_H_
