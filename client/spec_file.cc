#include "client/spec_file.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/spec_text.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/json.h"
#include "common/status.h"
#include "common/text.h"
#include "common/units.h"
#include "simdjson.h"
#include "yaml-cpp/depthguard.h"
#include "yaml-cpp/yaml.h"

namespace rankfold {
namespace {

using google::protobuf::Message;
using Field = google::protobuf::FieldDescriptor;

constexpr size_t kMaxSpecFileBytes = 64 << 10;

absl::Status BadSpec(std::string_view message) {
  return Error(absl::StatusCode::kInvalidArgument, "INVALID_SPEC", message);
}

// Accepts 2e6 too.
bool ParseWhole(const std::string& text, int64_t& value) {
  if (absl::SimpleAtoi(text, &value)) return true;
  double real = 0;
  if (!absl::SimpleAtod(text, &real) || !(std::abs(real) < 1e15) ||
      real != std::floor(real)) {
    return false;
  }
  value = static_cast<int64_t>(real);
  return true;
}

// Accepts days before the other units too, as in 1d12h.
bool ParseTime(std::string_view text, double& seconds) {
  if (ParseSeconds(text, seconds)) return true;
  const size_t end = text.find('d') + 1;
  double rest = 0;
  if (end == 0 || end == text.size() || !absl::ascii_isalpha(text.back()) ||
      !ParseSeconds(text.substr(0, end), seconds) ||
      !ParseSeconds(text.substr(end), rest)) {
    return false;
  }
  seconds += rest;
  return true;
}

// The Set functions return what is wrong with `text`, or "".
std::string SetEnum(Message& message, const Field* field,
                    const std::string& text) {
  std::vector<std::string> names;
  for (int i = 1; i < field->enum_type()->value_count(); ++i) {
    const auto* value = field->enum_type()->value(i);
    names.push_back(ShortName(*value));
    if (absl::EqualsIgnoreCase(text, names.back()) || text == value->name()) {
      message.GetReflection()->SetEnum(&message, field, value);
      return "";
    }
  }
  return absl::StrCat(Quote(text), " is unknown; ", Suggest(text, names));
}

std::string SetScalar(Message& message, const Field* field,
                      const std::string& text) {
  const auto& reflection = *message.GetReflection();
  int64_t whole = 0;
  double real = 0;
  bool truth = false;
  switch (field->cpp_type()) {
    case Field::CPPTYPE_ENUM:
      return SetEnum(message, field, text);
    case Field::CPPTYPE_STRING:
      if (!simdjson::validate_utf8(text)) {
        return "is not UTF-8; save it as that";
      }
      if (field->is_repeated()) {
        reflection.AddString(&message, field, text);
      } else {
        reflection.SetString(&message, field, text);
      }
      return "";
    case Field::CPPTYPE_BOOL:
      if (!absl::SimpleAtob(text, &truth)) {
        return absl::StrCat("is ", Quote(text), "; write true or false");
      }
      reflection.SetBool(&message, field, truth);
      return "";
    case Field::CPPTYPE_DOUBLE:
      if (field->name().ends_with("_seconds")) {
        if (!ParseTime(text, real)) {
          return absl::StrCat("is ", Quote(text),
                              "; write seconds, or a time like 30m, 12h or 2d");
        }
      } else if (!absl::SimpleAtod(text, &real) || !std::isfinite(real)) {
        return absl::StrCat("is ", Quote(text), "; write a number, like 0.5");
      }
      reflection.SetDouble(&message, field, real);
      return "";
    default:
      break;
  }
  const bool bytes =
      field->name() == "max_memory" || field->name() == "target_bytes";
  if (!ParseWhole(text, whole) && !(bytes && ParseBytes(text, whole))) {
    return absl::StrCat("is ", Quote(text),
                        bytes ? "; write a number of bytes, or one like 512MiB"
                              : "; write a whole number, in digits");
  }
  using Reflection = google::protobuf::Reflection;
  const bool list = field->is_repeated();
  if (field->cpp_type() == Field::CPPTYPE_INT64) {
    (reflection.*(list ? &Reflection::AddInt64 : &Reflection::SetInt64))(
        &message, field, whole);
  } else if (std::in_range<int32_t>(whole)) {
    (reflection.*(list ? &Reflection::AddInt32 : &Reflection::SetInt32))(
        &message, field, static_cast<int32_t>(whole));
  } else {
    return absl::StrCat(Quote(text), " is far too large; lower it");
  }
  return "";
}

// The other member of a field's oneof that is set, or null.
const Field* ConflictingField(const Field* field, const Message& message) {
  const auto* choice = field->real_containing_oneof();
  if (choice == nullptr) return nullptr;
  const Field* chosen =
      message.GetReflection()->GetOneofFieldDescriptor(message, choice);
  return chosen == field ? nullptr : chosen;
}

bool TakesShards(const Field& field) {
  return field.name() == "train" || field.name() == "eval" ||
         field.name() == "unlabelled";
}

// Such as "training.epochs" for "epochs". Empty if no section has the key.
std::string PathOfKey(const google::protobuf::Descriptor& type,
                      std::string_view key) {
  if (type.FindFieldByName(key) != nullptr) return std::string(key);
  for (int i = 0; i < type.field_count(); ++i) {
    const Field& field = *type.field(i);
    // Each method has its own keys, so another's would be a wrong guess.
    if (field.message_type() == nullptr || field.is_map() ||
        field.real_containing_oneof() != nullptr) {
      continue;
    }
    const std::string inner = PathOfKey(*field.message_type(), key);
    if (!inner.empty()) return absl::StrCat(field.name(), ".", inner);
  }
  return "";
}

// Fills a message from YAML by reflection, so a new spec field needs no code.
class SpecReader {
 public:
  void ReadDocument(const YAML::Node& root, const std::string& file,
                    const std::vector<std::string>& overrides,
                    v1::JobSpec& spec) {
    for (const std::string& setting : overrides) {
      replaced_.insert(setting.substr(0, setting.find('=')));
    }
    file_ = file;
    ReadMessage(root, "", spec);
    file_.clear();
  }

  void Override(const std::string& setting, v1::JobSpec& spec) {
    const size_t equals = setting.find('=');
    if (equals == std::string::npos) {
      AddError({}, setting, "has no value; write KEY=VALUE");
      return;
    }
    std::string text = setting.substr(equals + 1);
    Message* message = &spec;
    const Field* field = nullptr;
    std::string path;
    const std::string_view keys = std::string_view(setting).substr(0, equals);
    for (const std::string_view key : absl::StrSplit(keys, '.')) {
      if (field != nullptr &&
          (field->message_type() == nullptr || field->is_map())) {
        AddError({}, path,
                 field->is_map()
                     ? "is set as a whole; write it like {a: b, c: d}"
                     : "has no keys inside it; set it directly");
        return;
      }
      if (field != nullptr) {
        const auto& reflection = *message->GetReflection();
        if (const Field* conflict = ConflictingField(field, *message)) {
          if (text.empty()) return;
          AddError({}, path,
                   absl::StrCat("cannot go with ", conflict->name(),
                                "; first set method=", field->name()));
          return;
        }
        message = reflection.MutableMessage(message, field);
      }
      path = Join(path, key);
      field = FindField({}, path, key, *message);
      if (field == nullptr) return;
    }
    message->GetReflection()->ClearField(message, field);
    if (field->is_repeated() && !field->is_map() && !text.empty() &&
        !text.starts_with('[')) {
      text = absl::StrCat("[", text, "]");
    }
    // A path may hold characters that mean something in YAML.
    const bool verbatim = field->cpp_type() == Field::CPPTYPE_STRING &&
                          !field->is_repeated() && !text.empty();
    try {
      ReadField(verbatim ? YAML::Node(text) : YAML::Load(text), path, *message,
                field);
    } catch (const YAML::Exception& error) {
      AddError({}, path,
               absl::StrCat("is not valid YAML (", error.msg,
                            "); put double quotes around a value with * or !"));
    }
  }

  absl::Status status() const { return errors_.ToStatus(); }

 private:
  static std::string Join(const std::string& path, std::string_view key) {
    return absl::StrCat(path, path.empty() ? "" : ".", key);
  }

  void AddError(const YAML::Node& node, const std::string& path,
                std::string_view problem) {
    errors_.Add(file_.empty()
                    ? absl::StrCat("--set ", path)
                    : absl::StrCat(file_, ", line ", node.Mark().line + 1,
                                   path.empty() ? "" : ", ", path),
                problem);
  }

  const Field* FindField(const YAML::Node& node, const std::string& path,
                         std::string_view key, const Message& message) {
    const auto& type = *message.GetDescriptor();
    std::vector<std::string> names;
    for (int i = 0; i < type.field_count(); ++i) {
      const Field* field = type.field(i);
      if (key == field->name() || key == field->json_name()) return field;
      names.emplace_back(field->name());
    }
    const std::string home = PathOfKey(*v1::JobSpec::descriptor(), key);
    AddError(node, path,
             absl::StrCat("is unknown; ",
                          home.empty() ? Suggest(key, names)
                                       : "did you mean " + Quote(home) + "?"));
    return nullptr;
  }

  void ReadMessage(const YAML::Node& node, const std::string& path,
                   Message& message) {
    const auto& reflection = *message.GetReflection();
    // `method: dense` is short for `method: {dense: {}}`.
    if (node.IsScalar() &&
        message.GetDescriptor() == v1::MethodSpec::descriptor()) {
      const std::string name = absl::AsciiStrToLower(node.Scalar());
      if (const Field* field =
              FindField(node, Join(path, name), name, message)) {
        reflection.MutableMessage(&message, field);
      }
      return;
    }
    if (!node.IsMap()) {
      AddError(node, path,
               absl::StrCat("needs keys and values, such as `",
                            message.GetDescriptor()->field_count() == 0
                                ? ""
                                : message.GetDescriptor()->field(0)->name(),
                            ": ...`"));
      return;
    }
    std::set<const Field*> seen;
    for (const auto& entry : node) {
      const std::string& key = entry.first.Scalar();
      const std::string inner = Join(path, key);
      const Field* field = FindField(entry.first, inner, key, message);
      if (field == nullptr) continue;
      if (!seen.insert(field).second) {
        AddError(entry.first, inner, "is given twice; keep one");
      } else if (const Field* conflict = ConflictingField(field, message)) {
        AddError(
            entry.first, inner,
            absl::StrCat("cannot go with ", conflict->name(), "; keep one"));
      } else if (!replaced_.contains(inner)) {
        ReadField(entry.second, inner, message, field);
      }
    }
  }

  void ReadField(const YAML::Node& node, const std::string& path,
                 Message& message, const Field* field) {
    if (field->is_map()) {
      if (!node.IsNull()) ReadMap(node, path, message, field);
    } else if (field->message_type() != nullptr) {
      Message& inner =
          *message.GetReflection()->MutableMessage(&message, field);
      if (!node.IsNull()) ReadMessage(node, path, inner);
    } else if (node.IsSequence() && field->is_repeated()) {
      for (const YAML::Node& item : node) {
        ReadScalar(item, path, message, field);
      }
    } else if (node.IsSequence() && TakesShards(*field)) {
      std::vector<std::string> names;
      for (const YAML::Node& item : node) names.push_back(item.Scalar());
      const bool named = std::ranges::count(names, "") == 0;
      ReadScalar(named ? YAML::Node(absl::StrJoin(names, "\n")) : node, path,
                 message, field);
    } else if (!node.IsNull()) {
      ReadScalar(node, path, message, field);
    }
  }

  void ReadMap(const YAML::Node& node, const std::string& path,
               Message& message, const Field* field) {
    if (!node.IsMap()) {
      AddError(node, path, "needs keys and values; write it like {a: b, c: d}");
      return;
    }
    std::set<std::string> seen;
    for (const auto& item : node) {
      const std::string inner = Join(path, Printable(item.first.Scalar(), 60));
      if (!seen.insert(item.first.Scalar()).second) {
        AddError(item.first, inner, "is given twice; keep one");
      }
      Message& entry = *message.GetReflection()->AddMessage(&message, field);
      ReadScalar(item.first, inner, entry, field->message_type()->map_key());
      ReadScalar(item.second, inner, entry, field->message_type()->map_value());
    }
  }

  void ReadScalar(const YAML::Node& node, const std::string& path,
                  Message& message, const Field* field) {
    const std::string problem =
        node.IsScalar() ? SetScalar(message, field, node.Scalar())
        : node.IsNull() ? "has no value; give one, or remove the key"
                        : "takes a single value; give just one";
    if (!problem.empty()) AddError(node, path, problem);
  }

  // Empty while overrides are read.
  std::string file_;
  // The keys whose values in the file do not count.
  std::set<std::string> replaced_;
  FieldErrors errors_;
};

}  // namespace

absl::StatusOr<v1::JobSpec> ReadSpec(
    const std::filesystem::path& path,
    const std::vector<std::string>& overrides) {
  const absl::StatusOr<std::string> bytes = ReadFile(path, kMaxSpecFileBytes);
  if (!bytes.ok()) {
    return BadSpec(absl::StrCat(bytes.status().message(),
                                "; give a job spec in YAML or JSON"));
  }
  const std::string name = Printable(path.filename().native(), 40);
  const absl::StatusOr<std::string> text = DecodeSpec(*bytes);
  if (!text.ok()) {
    return BadSpec(absl::StrCat(name, ", ", text.status().message()));
  }
  std::vector<YAML::Node> documents;
  try {
    documents = YAML::LoadAll(*text);
  } catch (const YAML::DeepRecursion& error) {
    return BadSpec(absl::StrCat(name, ", line ", error.mark.line + 1,
                                ": is nested too deeply; no key of a spec lies "
                                "more than four levels down"));
  } catch (const YAML::Exception& error) {
    return BadSpec(
        absl::StrCat(name, ", line ", error.mark.line + 1,
                     ": is not valid YAML or JSON (", Printable(error.msg, 200),
                     "); check the brackets, and indent with spaces"));
  }
  std::erase_if(documents,
                [](const YAML::Node& node) { return node.IsNull(); });
  if (documents.size() > 1) {
    return BadSpec(absl::StrCat(name, ", line ", documents[1].Mark().line + 1,
                                ": starts a second spec; keep one in a file"));
  }
  v1::JobSpec spec;
  SpecReader reader;
  if (!documents.empty()) {
    reader.ReadDocument(documents[0], name, overrides, spec);
  }
  RETURN_IF_ERROR(reader.status());
  return Override(std::move(spec), overrides);
}

absl::StatusOr<v1::JobSpec> Override(
    v1::JobSpec spec, const std::vector<std::string>& overrides) {
  SpecReader reader;
  for (const std::string& setting : overrides) reader.Override(setting, spec);
  RETURN_IF_ERROR(reader.status());
  return spec;
}

absl::Status AddLabels(
    const std::vector<std::string>& pairs,
    google::protobuf::Map<std::string, std::string>& labels) {
  for (const std::string& pair : pairs) {
    const size_t equals = pair.find('=');
    if (equals == std::string::npos || !simdjson::validate_utf8(pair)) {
      return FieldError(
          "--label",
          absl::StrCat("is ", Quote(pair), "; write KEY=VALUE, in UTF-8"),
          "INVALID_USAGE");
    }
    labels[pair.substr(0, equals)] = pair.substr(equals + 1);
  }
  return absl::OkStatus();
}

}  // namespace rankfold
