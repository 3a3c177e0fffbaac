#include "core/plan/pretrained.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/job_states.h"
#include "common/status.h"
#include "common/text.h"
#include "core/plan/layout.h"
#include "core/plan/model_size.h"
#include "google/protobuf/util/message_differencer.h"

namespace rankfold {

absl::Status Pretrained::Fault(std::string_view problem) const {
  return FieldError("model.pretrained",
                    absl::StrCat(Quote(name_), " ", problem), "INVALID_DATA");
}

absl::StatusOr<Pretrained> Pretrained::Open(const std::string& name,
                                            Files files) {
  Pretrained model;
  model.name_ = name;
  model.files_ = std::move(files);
  if (!model.files_.contains("config.json")) {
    return model.Fault("has no config.json; name the folder of a saved model");
  }
  const auto text = ReadFile(model.files_["config.json"], 16 << 20);
  if (!text.ok()) {
    return model.Fault(
        "has a config.json of more than 16 MiB; check that file");
  }
  ASSIGN_OR_RETURN(model.config_,
                   ReadStoredConfig(name + "/config.json", *text));
  for (const auto& [file, path] : model.files_) {
    if (!file.ends_with(".safetensors")) continue;
    ASSIGN_OR_RETURN(MappedFile mapped, MappedFile::Open(path));
    ASSIGN_OR_RETURN(
        auto tensors,
        ReadSafetensors(absl::StrCat(name, "/", file), mapped.bytes()));
    model.tensors_.merge(tensors);
    model.weights_.push_back(std::move(mapped));
  }
  if (model.weights_.empty()) {
    return model.Fault(
        "has no model.safetensors, and pickled weights are not read; load it "
        "with transformers and call save_pretrained");
  }
  return model;
}

absl::Status Pretrained::FillSpec(v1::JobSpec& spec) const {
  FieldErrors errors;
  v1::ModelSpec own = config_.spec.model();
  own.set_pretrained(spec.model().pretrained());
  if (spec.model().has_dropout()) own.set_dropout(spec.model().dropout());
  std::vector<const google::protobuf::FieldDescriptor*> given;
  v1::ModelSpec::GetReflection()->ListFields(spec.model(), &given);
  for (const auto* field : given) {
    if (!google::protobuf::util::MessageDifferencer().CompareWithFields(
            spec.model(), own, {field}, {field})) {
      errors.Add(absl::StrCat("model.", field->name()),
                 "the pretrained model decides this; remove it");
    }
  }
  // Merging keeps a newer client's fields, for ResolveSpec to refuse.
  spec.mutable_model()->clear_bottom_layers();
  spec.mutable_model()->clear_top_layers();
  spec.mutable_model()->MergeFrom(own);

  const v1::DataSpec& trained = config_.spec.data();
  v1::DataSpec& data = *spec.mutable_data();
  if (!data.has_max_length() && own.has_positions()) {
    // Two positions are left for RoBERTa, which starts at the third.
    data.set_max_length(
        trained.has_max_length()
            ? trained.max_length()
            : std::min(
                  Trains(spec) ? 128 : 512,
                  own.positions() -
                      (own.architecture() == v1::ModelSpec::ARCHITECTURE_ROBERTA
                           ? 2
                           : 0)));
  }
  if (!Trains(spec)) {
    if (spec.task() == v1::TASK_UNSPECIFIED) spec.set_task(config_.spec.task());
    if (spec.task() == v1::TASK_UNSPECIFIED) {
      return Fault("has no head for any task; train it first");
    }
    if (data.prompt().empty() && !trained.prompt().empty() &&
        spec.task() == v1::TASK_TEXT_CLASSIFICATION) {
      data.set_prompt(trained.prompt());
      data.mutable_label_words()->insert(trained.label_words().begin(),
                                         trained.label_words().end());
    }
    if (spec.operation() == v1::OPERATION_PREDICT && !tensorised().empty()) {
      spec.mutable_method()->mutable_comera()->Clear();
    } else {
      spec.mutable_method()->mutable_dense();
    }
  }
  // A model that was pruned once is not halved again unasked.
  if (!tensorised().empty() &&
      spec.method().kind_case() <= v1::MethodSpec::kComera &&
      spec.method().comera().target_case() == v1::ComeraSpec::TARGET_NOT_SET) {
    spec.mutable_method()->mutable_comera()->set_target_ratio(1);
  }
  if (spec.operation() == v1::OPERATION_EXPORT &&
      own.architecture() == v1::ModelSpec::ARCHITECTURE_DLRM) {
    return Fault(
        "is a DLRM, which transformers does not have; use `rankfold predict`");
  }
  return errors.ToStatus();
}

bool Pretrained::HasModesOf(const v1::LayerPlan& layer) const {
  const auto found = tensorised().find(layer.name());
  if (found == tensorised().end()) return false;
  const v1::LayerPlan& stored = found->second;
  return std::ranges::equal(stored.row_modes(), layer.row_modes()) &&
         std::ranges::equal(stored.column_modes(), layer.column_modes()) &&
         (std::ranges::min(stored.ranks()) > 0 ||
          std::ranges::equal(stored.ranks(), layer.ranks()));
}

const StoredTensor* Pretrained::Find(const std::string& name) const {
  const std::string old =
      absl::StrReplaceAll(name, {{"LayerNorm.weight", "LayerNorm.gamma"},
                                 {"LayerNorm.bias", "LayerNorm.beta"}});
  // A model that was saved without a head has no prefix such as "bert.".
  const bool prefixed = name.starts_with("bert.") ||
                        name.starts_with("roberta.") ||
                        name.starts_with("model.");
  const size_t start = prefixed ? name.find('.') + 1 : 0;
  std::vector<std::string> spellings = {name, old, name.substr(start),
                                        old.substr(start)};
  // Tied tensors are saved under only one of their names.
  if (name.ends_with("word_embeddings.weight")) {
    spellings.insert(spellings.end(), {"cls.predictions.decoder.weight",
                                       "lm_head.decoder.weight"});
  } else if (name == "cls.predictions.bias" || name == "lm_head.bias") {
    spellings.push_back(absl::StrReplaceAll(name, {{"bias", "decoder.bias"}}));
  } else if (name == "model.embed_tokens.weight" &&
             config_.spec.model().tie_embeddings()) {
    spellings.emplace_back("lm_head.weight");
  }
  for (const std::string& spelling : spellings) {
    const auto found = tensors_.find(spelling);
    if (found != tensors_.end()) return &found->second;
  }
  return nullptr;
}

absl::Status Pretrained::Check(const std::string& name,
                               const Shape& shape) const {
  const StoredTensor* stored = Find(name);
  if (stored == nullptr) {
    return Fault(absl::StrCat("lacks the tensor ", name,
                              "; check that all its files are there"));
  }
  if (stored->type == StoredTensor::Type::kOther) {
    return Fault(absl::StrCat("stores ", name,
                              " quantised; give FP32, FP16 or BF16 weights"));
  }
  if (stored->shape == shape) return absl::OkStatus();
  return Fault(absl::StrCat(
      "has ", name, " as ", absl::StrJoin(stored->shape, " x "),
      ", but its config.json implies ", absl::StrJoin(shape, " x "),
      "; use the files of one model"));
}

absl::Status Pretrained::Match(v1::Plan& plan) const {
  v1::Plan dense = plan;
  for (v1::LayerPlan& layer : *dense.mutable_layers()) {
    layer.set_format(v1::LayerPlan::FORMAT_DENSE);
  }
  const bool same_labels =
      std::ranges::equal(config_.labels, plan.data().labels());
  const bool prompted = !plan.spec().data().prompt().empty();
  const std::string classifier = plan.data().labels().empty() || prompted
                                     ? ""
                                     : plan.layers().rbegin()->name();
  for (const auto& [name, shape] : ExportedTensors(dense, {})) {
    const std::string owner = name.substr(0, name.rfind('.'));
    const auto cores = name.ends_with(".weight") ? tensorised().find(owner)
                                                 : tensorised().end();
    if (cores != tensorised().end()) {
      const v1::LayerPlan& layer = cores->second;
      const bool table =
          std::ranges::any_of(plan.layers(), [&](const v1::LayerPlan& own) {
            return own.name() == owner && own.embedding();
          });
      if (table != (layer.format() == v1::LayerPlan::FORMAT_TTM) ||
          shape != (table ? Shape{layer.rows(), layer.columns()}
                          : Shape{layer.columns(), layer.rows()})) {
        return Fault(absl::StrCat("has cores of another size than ", owner,
                                  "; use the files of one model"));
      }
      const std::vector<Shape> shapes = CoreShapes(layer, layer.ranks());
      for (size_t k = 0; k < shapes.size(); ++k) {
        RETURN_IF_ERROR(Check(CoreName(owner, k), shapes[k]));
      }
    } else if (prompted && IsHeadTensor(name) && Find(name) == nullptr) {
      return Fault(
          "has no masked-LM head, which data.prompt needs; remove that, or "
          "choose another model");
    } else if (Trains(plan.spec()) &&
               ((owner == classifier && !same_labels) ||
                (IsHeadTensor(name) && Find(name) == nullptr))) {
      plan.add_new_tensors(name);
    } else {
      RETURN_IF_ERROR(Check(name, shape));
    }
  }
  return absl::OkStatus();
}

}  // namespace rankfold
