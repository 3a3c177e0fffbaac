#include "core/plan/spec.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/status.h"
#include "common/text.h"
#include "core/plan/presets.h"

// Generated accessors cannot be passed around, so this has to be a macro.
#define SET_DEFAULT(message, field, value) \
  if (!(message).has_##field()) (message).set_##field(value)

namespace rankfold {
namespace {

constexpr double kTiny = std::numeric_limits<double>::min();

class Resolver {
 public:
  explicit Resolver(const Preset& preset) : preset_(preset) {}

  void Data(v1::DataSpec& data) {
    if (data.train().empty()) {
      errors_.Add("data.train", "is required; name the file of training rows");
    }
    if (data.text_columns_size() > 2) {
      errors_.Add("data.text_columns", "name one column, or two for a pair");
    }
    SET_DEFAULT(data, max_length, 128);
    Whole("data.max_length", data.max_length(), 5, 8192);
    if (data.eval().empty()) {
      SET_DEFAULT(data, holdout, 0.1);
      Real("data.holdout", data.holdout(), kTiny, 0.5);
    } else if (data.has_holdout()) {
      errors_.Add("data.holdout", "has no effect with data.eval; remove one");
    }
    if (data.tokenizer().empty()) {
      SET_DEFAULT(data, vocabulary_size, 8192);
      Whole("data.vocabulary_size", data.vocabulary_size(), 64, 1'000'000);
    } else if (data.has_vocabulary_size()) {
      errors_.Add("data.vocabulary_size",
                  "has no effect with data.tokenizer; remove one");
    }
  }

  void Model(v1::ModelSpec& model, int max_length) {
    model.set_preset(preset_.name);
    SET_DEFAULT(model, blocks, preset_.blocks);
    SET_DEFAULT(model, width, preset_.width);
    SET_DEFAULT(model, heads, preset_.heads);
    SET_DEFAULT(model, feed_forward, preset_.feed_forward);
    SET_DEFAULT(model, dropout, 0.1);
    Whole("model.blocks", model.blocks(), 1, 128);
    Whole("model.width", model.width(), 2, 16384);
    Whole("model.heads", model.heads(), 1, 256);
    Whole("model.feed_forward", model.feed_forward(), 1, 65536);
    Real("model.dropout", model.dropout(), 0, 0.9);
    if (model.has_positions()) {
      Whole("model.positions", model.positions(), max_length, 65536);
    }
    SET_DEFAULT(model, positions, std::max(preset_.positions, max_length));
    if (model.heads() > 0 && model.width() % model.heads() != 0) {
      errors_.Add("model.heads",
                  absl::StrCat(model.heads(), " does not divide model.width (",
                               model.width(), "); choose a divisor"));
    }
  }

  void Comera(v1::ComeraSpec& comera) {
    SET_DEFAULT(
        comera, embedding_max_rank,
        comera.has_max_rank() ? comera.max_rank() : preset_.embedding_rank);
    SET_DEFAULT(comera, max_rank, preset_.linear_rank);
    SET_DEFAULT(comera, min_rank, 1);
    SET_DEFAULT(comera, late_fraction, 0.5);
    SET_DEFAULT(comera, size_penalty, 0.005);
    SET_DEFAULT(comera, embedding_rate_scale, 20);
    Whole("method.comera.max_rank", comera.max_rank(), 1, 512);
    if (comera.embedding_max_rank() != comera.max_rank()) {
      Whole("method.comera.embedding_max_rank", comera.embedding_max_rank(), 1,
            512);
    }
    Whole("method.comera.min_rank", comera.min_rank(), 0,
          std::max(comera.max_rank(), 1));
    Real("method.comera.late_fraction", comera.late_fraction(), kTiny, 1);
    Real("method.comera.size_penalty", comera.size_penalty(), 0, 100);
    Real("method.comera.embedding_rate_scale", comera.embedding_rate_scale(),
         kTiny, 1000);
    if (comera.has_target_bytes()) {
      Whole("method.comera.target_bytes", comera.target_bytes(), 1,
            int64_t{1} << 50);
    } else {
      SET_DEFAULT(comera, target_ratio, 0.5);
      Real("method.comera.target_ratio", comera.target_ratio(), kTiny, 1);
    }
    if (comera.has_gate_learning_rate()) {
      Real("method.comera.gate_learning_rate", comera.gate_learning_rate(), 0,
           1);
    }
    if (comera.has_order()) Whole("method.comera.order", comera.order(), 1, 8);
  }

  void Optimizer(v1::OptimizerSpec& optimizer) {
    Known("optimizer.kind", v1::OptimizerSpec::Kind_IsValid(optimizer.kind()));
    optimizer.set_kind(v1::OptimizerSpec::KIND_ADAMW);
    SET_DEFAULT(optimizer, learning_rate, preset_.learning_rate);
    SET_DEFAULT(optimizer, beta1, 0.9);
    SET_DEFAULT(optimizer, beta2, 0.999);
    SET_DEFAULT(optimizer, epsilon, 1e-8);
    SET_DEFAULT(optimizer, weight_decay, 0);
    SET_DEFAULT(optimizer, max_gradient_norm, 1);
    Real("optimizer.learning_rate", optimizer.learning_rate(), kTiny, 1e30);
    Real("optimizer.beta1", optimizer.beta1(), 0, 0.99999);
    Real("optimizer.beta2", optimizer.beta2(), 0, 0.99999);
    Real("optimizer.epsilon", optimizer.epsilon(), 1e-30, 1);
    Real("optimizer.weight_decay", optimizer.weight_decay(), 0, 100);
    Real("optimizer.max_gradient_norm", optimizer.max_gradient_norm(), 0, 1e30);
    Whole("optimizer.warmup_steps", optimizer.warmup_steps(), 0, kMaxSteps);
  }

  void Training(v1::TrainingSpec& training) {
    if (training.has_max_steps()) {
      Whole("training.max_steps", training.max_steps(), 1, kMaxSteps);
    } else {
      SET_DEFAULT(training, epochs, 3);
    }
    if (training.has_epochs()) {
      Whole("training.epochs", training.epochs(), 1, 1'000'000);
    }
    if (training.has_eval_every_steps()) {
      Whole("training.eval_every_steps", training.eval_every_steps(), 1,
            kMaxSteps);
    }
    SET_DEFAULT(training, batch_size, 64);
    SET_DEFAULT(training, seed, 1);
    Whole("training.batch_size", training.batch_size(), 1, 65536);
  }

  void Resources(v1::ResourceSpec& resources, const ServerDefaults& server) {
    Known("resources.device",
          v1::ResourceSpec::Device_IsValid(resources.device()));
    if (resources.device() <= v1::ResourceSpec::DEVICE_AUTO) {
      resources.set_device(server.has_gpu ? v1::ResourceSpec::DEVICE_CUDA
                                          : v1::ResourceSpec::DEVICE_CPU);
    }
    SET_DEFAULT(resources, custom_kernels, true);
    if (resources.device() == v1::ResourceSpec::DEVICE_CUDA) {
      SET_DEFAULT(resources, cuda_graphs, true);
      // The host only packs batches.
      SET_DEFAULT(resources, threads, 1);
    }
    SET_DEFAULT(resources, threads, server.threads);
    Whole("resources.threads", resources.threads(), 1, 1024);
  }

  void Known(std::string_view field, bool known) {
    if (!known) {
      errors_.Add(field, "this server does not know the value; upgrade it");
    }
  }

  // A newer client's setting must not be dropped in silence.
  void RefuseUnknownFields(const google::protobuf::Message& message,
                           const std::string& path) {
    const auto& reflection = *message.GetReflection();
    if (!reflection.GetUnknownFields(message).empty()) {
      errors_.Add(path.empty() ? "spec" : path,
                  "has a setting that this server does not know; upgrade it");
    }
    std::vector<const google::protobuf::FieldDescriptor*> fields;
    reflection.ListFields(message, &fields);
    for (const auto* field : fields) {
      if (field->message_type() == nullptr || field->is_repeated()) continue;
      RefuseUnknownFields(
          reflection.GetMessage(message, field),
          absl::StrCat(path, path.empty() ? "" : ".", field->name()));
    }
  }

  FieldErrors& errors() { return errors_; }

 private:
  void Whole(std::string_view field, int64_t value, int64_t low, int64_t high) {
    if (value >= low && value <= high) return;
    errors_.Add(
        field, absl::StrCat("is ", value, "; choose from ", low, " to ", high));
  }

  void Real(std::string_view field, double value, double low, double high) {
    if (value >= low && value <= high) return;
    errors_.Add(field, absl::StrCat("is ", value, "; choose a number ",
                                    low == kTiny ? "above 0, up"
                                                 : absl::StrCat("from ", low),
                                    " to ", high));
  }

  const Preset& preset_;
  FieldErrors errors_;
};

}  // namespace

absl::StatusOr<v1::JobSpec> ResolveSpec(v1::JobSpec spec,
                                        const ServerDefaults& server) {
  const std::string preset_name = spec.model().preset();
  const Preset* preset = FindPreset(preset_name);
  Resolver resolver(preset != nullptr ? *preset : *FindPreset(""));
  if (spec.task() == v1::TASK_UNSPECIFIED) {
    resolver.errors().Add("task", "is required; set it to text_classification");
  }
  if (preset == nullptr) {
    resolver.errors().Add("model.preset",
                          absl::StrCat(Quote(preset_name), " is unknown; ",
                                       Suggest(preset_name, PresetNames())));
  }
  resolver.RefuseUnknownFields(spec, "");
  resolver.Known("task", v1::Task_IsValid(spec.task()));
  resolver.Known("precision", v1::Precision_IsValid(spec.precision()));
  spec.set_precision(v1::PRECISION_FP32);
  resolver.Data(*spec.mutable_data());
  resolver.Model(*spec.mutable_model(), spec.data().max_length());
  if (!spec.method().has_dense()) {
    resolver.Comera(*spec.mutable_method()->mutable_comera());
  }
  resolver.Optimizer(*spec.mutable_optimizer());
  resolver.Training(*spec.mutable_training());
  resolver.Resources(*spec.mutable_resources(), server);
  RETURN_IF_ERROR(resolver.errors().ToStatus());
  return spec;
}

}  // namespace rankfold
