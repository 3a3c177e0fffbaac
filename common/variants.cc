#include "common/variants.h"

#include <functional>
#include <map>

#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "common/json.h"
#include "common/text.h"

namespace rankfold {
namespace {

using Changes = std::map<std::string, std::function<bool(v1::JobSpec&)>>;

template <typename Enum>
void AddValues(Changes& changes, bool (*change)(v1::JobSpec&, Enum)) {
  const auto& type = *google::protobuf::GetEnumDescriptor<Enum>();
  for (int i = 1; i < type.value_count(); ++i) {
    const auto value = static_cast<Enum>(type.value(i)->number());
    changes[ShortName(value)] = [=](v1::JobSpec& spec) {
      return change(spec, value);
    };
  }
}

bool SetSampler(v1::JobSpec& spec, v1::Sampler sampler) {
  google::protobuf::Message& method =
      *v1::MethodSpec::GetReflection()->MutableMessage(
          spec.mutable_method(),
          v1::MethodSpec::descriptor()->FindFieldByNumber(
              spec.method().kind_case()));
  const auto* field = method.GetDescriptor()->FindFieldByName("sampler");
  if (field == nullptr) return false;
  method.GetReflection()->SetEnumValue(&method, field, sampler);
  return true;
}

// Each returns whether it suits the method.
Changes AllChanges() {
  Changes changes;
  AddValues(changes, SetSampler);
  AddValues<v1::Precision>(changes, [](v1::JobSpec& spec, v1::Precision value) {
    spec.set_precision(value);
    return true;
  });
  AddValues<v1::OptimizerSpec::Kind>(
      changes, [](v1::JobSpec& spec, v1::OptimizerSpec::Kind value) {
        spec.mutable_optimizer()->set_kind(value);
        return true;
      });
  changes["fp8_moments"] = [](v1::JobSpec& spec) {
    spec.mutable_optimizer()->set_fp8_moments(true);
    return true;
  };
  changes["recompute"] = [](v1::JobSpec& spec) {
    spec.mutable_training()->set_recompute(true);
    return true;
  };
  return changes;
}

absl::Status BadWord(const std::string& word, std::string_view problem) {
  return Error(absl::StatusCode::kInvalidArgument, "INVALID_USAGE",
               absl::StrCat(Quote(word), " ", problem));
}

}  // namespace

std::vector<std::string> MethodNames() {
  const auto& type = *v1::MethodSpec::descriptor();
  std::vector<std::string> names(type.field_count());
  for (int i = 0; i < type.field_count(); ++i) names[i] = type.field(i)->name();
  return names;
}

absl::StatusOr<v1::JobSpec> WithVariant(v1::JobSpec spec,
                                        const std::vector<std::string>& words) {
  const auto& methods = *v1::MethodSpec::descriptor();
  const google::protobuf::FieldDescriptor* method = nullptr;
  for (const std::string& word : words) {
    const auto* named = methods.FindFieldByName(word);
    if (named == nullptr) continue;
    if (method != nullptr) {
      return BadWord(word, "is a second method; part methods with commas");
    }
    method = named;
  }
  v1::MethodSpec::GetReflection()->MutableMessage(
      spec.mutable_method(),
      method != nullptr ? method : methods.FindFieldByName("dense"));

  const Changes changes = AllChanges();
  for (const std::string& word : words) {
    if (methods.FindFieldByName(word) != nullptr) continue;
    if (!changes.contains(word)) {
      std::vector<std::string> names = MethodNames();
      for (const auto& [name, change] : changes) names.push_back(name);
      return BadWord(word, "is unknown; " + Suggest(word, names));
    }
    if (!changes.at(word)(spec)) {
      return BadWord(word, "is a sampler; write low_rank_ipa+" + word);
    }
  }
  return spec;
}

}  // namespace rankfold
