#include "server/api/model_card.h"

#include <filesystem>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/job_states.h"
#include "common/json.h"
#include "common/json_file.h"
#include "common/spec_files.h"
#include "common/text.h"
#include "common/version.h"
#include "core/plan/model_config.h"
#include "core/plan/planned_model.h"

namespace rankfold {
namespace {

const char* PipelineOf(HeadKind head) {
  switch (head) {
    case HeadKind::kToken:
      return "token-classification";
    case HeadKind::kMaskedLm:
      return "fill-mask";
    case HeadKind::kCausalLm:
      return "text-generation";
    case HeadKind::kTabular:
      return "tabular-classification";
    default:
      return "text-classification";
  }
}

struct Library {
  const char* name;
  const char* usage;
};

Library LibraryOf(const v1::Plan& plan) {
  if (ExportsOnnx(plan.spec())) {
    return {"onnx", "Run `model.onnx` in ONNX Runtime."};
  }
  if (ExportsPeft(plan.spec())) {
    return {"peft",
            "Load it onto its base with PEFT's `PeftModel.from_pretrained`."};
  }
  if (ExportsDense(plan.spec()) || LoadsInTransformers(plan)) {
    return {"transformers", "Load it with transformers' `from_pretrained`."};
  }
  return {"rankfold",
          "Load it with `rankfold.torch.load`, or convert it with `rankfold "
          "export`."};
}

// A user's text, which must not become Markdown or end a table's cell.
std::string CodeSpan(std::string_view text) {
  return absl::StrCat(
      "`",
      absl::StrReplaceAll(Printable(text, 200), {{"`", "'"}, {"|", "\\|"}}),
      "`");
}

// A card is often published, and a path may say more than it should.
std::string WithoutFolders(const std::string& path) {
  const std::filesystem::path normal =
      std::filesystem::path(path).lexically_normal();
  return (normal.has_filename() ? normal : normal.parent_path()).filename();
}

std::string NameInCard(const v1::ModelSource& model) {
  return model.revision().empty()
             ? WithoutFolders(model.name())
             : model.name().substr(0, model.name().find('@'));
}

// By the names that result.json has.
std::map<std::string, double> FiguresOf(const v1::Evaluation& evaluation) {
  const Json all = Json::parse(ToJson(evaluation));
  std::map<std::string, double> figures;
  for (const char* name :
       {"loss", "accuracy", "macro_f1", "micro_f1", "entity_f1", "auc",
        "perplexity", "pearson", "spearman"}) {
    if (all.contains(name) && all[name].is_number()) figures[name] = all[name];
  }
  return figures;
}

// JSON is YAML, and keeps any text a string.
std::string CardMetadata(const v1::Plan& plan, const v1::Result& result) {
  const char* pipeline = PipelineOf(HeadOf(plan).kind);
  Json metadata = {{"library_name", LibraryOf(plan).name},
                   {"pipeline_tag", pipeline},
                   {"tags", Json::array({"rankfold"})}};
  if (const v1::ModelSource& parent = result.lineage().parent();
      !parent.revision().empty()) {
    metadata["base_model"] = NameInCard(parent);
  }
  if (result.has_eval()) {
    const v1::DataSpec& data = plan.spec().data();
    Json entry = {
        {"task", {{"type", pipeline}}},
        {"dataset",
         {{"type", "custom"},
          {"name",
           WithoutFolders(data.eval().empty() ? data.train() : data.eval())}}}};
    for (const auto& [name, value] : FiguresOf(result.eval())) {
      entry["metrics"].push_back({{"type", name}, {"value", value}});
    }
    metadata["model-index"].push_back(
        {{"name", "model"}, {"results", Json::array({entry})}});
  }
  std::string text = "---\n";
  for (const auto& [key, value] : metadata.items()) {
    absl::StrAppend(&text, key, ": ",
                    value.dump(-1, ' ', /*ensure_ascii=*/true), "\n");
  }
  return text + "---\n";
}

std::string CardQuality(const v1::Result& result) {
  if (!result.has_eval()) return "";
  std::string text = absl::StrCat(
      "\n## Evaluation\n\nOn ", FormatCount(result.eval().rows()),
      " rows.\n\n| Figure | This model | A simple baseline |\n|---|--:|--:|\n");
  const auto baseline = FiguresOf(result.baseline_eval());
  for (const auto& [name, value] : FiguresOf(result.eval())) {
    absl::StrAppendFormat(&text, "| %s | %.4f | %s |\n", name, value,
                          result.has_baseline_eval() && baseline.contains(name)
                              ? absl::StrFormat("%.4f", baseline.at(name))
                              : "");
  }
  return text;
}

std::string CardLineage(const v1::Lineage& lineage) {
  constexpr int kMostRows = 20;
  std::string text =
      "\n## Lineage\n\n| Input | Name | Revision or SHA-256 |\n|---|---|---|\n";
  int rows = 0;
  const auto add = [&](std::string_view kind, const std::string& name,
                       const std::string& hash) {
    if (++rows > kMostRows) return;
    absl::StrAppend(&text, "| ", kind, " | ", CodeSpan(name), " | ",
                    hash.starts_with(kFileReference) ? "" : CodeSpan(hash),
                    " |\n");
  };
  for (const auto& [kind, model] : {std::pair("Parent", &lineage.parent()),
                                    std::pair("Teacher", &lineage.teacher())}) {
    if (!model->revision().empty()) {
      add(kind, NameInCard(*model), model->revision());
    }
    for (const auto& [file, sha256] : std::map<std::string, std::string>(
             model->weights().begin(), model->weights().end())) {
      add(kind, absl::StrCat(NameInCard(*model), "/", file), sha256);
    }
  }
  for (const auto& [file, sha256] : std::map<std::string, std::string>(
           lineage.data().begin(), lineage.data().end())) {
    add("Data", WithoutFolders(file), sha256);
  }
  return text + (rows > kMostRows ? "\n`result.json` has the rest.\n" : "");
}

}  // namespace

std::string ModelCard(const v1::Plan& plan, const v1::Result& result) {
  const v1::JobSpec& spec = plan.spec();
  std::string text = absl::StrCat(
      CardMetadata(plan, result), "\n# A ",
      ShortName(spec.model().architecture()), " model for ",
      ShortName(spec.task()), "\n\nRankfold ", kVersion,
      Trains(spec)
          ? absl::StrCat(" trained it with `", MethodName(spec), "` for ",
                         FormatCount(result.steps()), " steps, on ",
                         FormatCount(result.train_rows()), " rows")
          : " exported it",
      ". It has ", FormatCount(result.parameters()),
      " parameters, and its file of weights has ",
      FormatBytes(result.model_bytes()),
      plan.has_adapter() || ExportsPeft(spec) ? ", because it is an adapter"
                                              : "",
      ".\n\n", LibraryOf(plan).usage, "\n", CardQuality(result));
  if (!result.warnings().empty()) text += "\n## Warnings\n\n";
  for (const std::string& warning : result.warnings()) {
    absl::StrAppend(&text, "    ", Printable(warning, 1000), "\n");
  }
  return text + CardLineage(result.lineage());
}

void CompleteResult(const v1::Plan& plan, v1::Result& result) {
  result.set_format_version(kResultFormatVersion);
  *result.mutable_lineage() = plan.lineage();
  result.mutable_lineage()->set_rankfold_version(kVersion);
  if (Trains(plan.spec()) || plan.spec().operation() == v1::OPERATION_EXPORT) {
    result.set_model_card(ModelCard(plan, result));
  }
}

}  // namespace rankfold
