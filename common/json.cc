#include "common/json.h"

#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/errors.h"
#include "common/text.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/util/time_util.h"
#include "nlohmann/json.hpp"
#include "rankfold/v1/job.pb.h"

namespace rankfold {
namespace {

namespace pb = google::protobuf;
using Json = nlohmann::ordered_json;
using Field = pb::FieldDescriptor;

Json Convert(const pb::Message& message);

// `index` is the position in a repeated field, and ignored otherwise.
Json Value(const pb::Message& m, const Field* f, int index) {
  const pb::Reflection& r = *m.GetReflection();
  const bool many = f->is_repeated();
  switch (f->cpp_type()) {
    case Field::CPPTYPE_INT32:
      return many ? r.GetRepeatedInt32(m, f, index) : r.GetInt32(m, f);
    case Field::CPPTYPE_INT64:
      return many ? r.GetRepeatedInt64(m, f, index) : r.GetInt64(m, f);
    case Field::CPPTYPE_UINT32:
      return many ? r.GetRepeatedUInt32(m, f, index) : r.GetUInt32(m, f);
    case Field::CPPTYPE_UINT64:
      return many ? r.GetRepeatedUInt64(m, f, index) : r.GetUInt64(m, f);
    case Field::CPPTYPE_FLOAT:
      return many ? r.GetRepeatedFloat(m, f, index) : r.GetFloat(m, f);
    case Field::CPPTYPE_DOUBLE:
      return many ? r.GetRepeatedDouble(m, f, index) : r.GetDouble(m, f);
    case Field::CPPTYPE_BOOL:
      return many ? r.GetRepeatedBool(m, f, index) : r.GetBool(m, f);
    case Field::CPPTYPE_STRING:
      return many ? r.GetRepeatedString(m, f, index) : r.GetString(m, f);
    case Field::CPPTYPE_ENUM:
      return ShortName(many ? *r.GetRepeatedEnum(m, f, index)
                            : *r.GetEnum(m, f));
    case Field::CPPTYPE_MESSAGE:
      return Convert(many ? r.GetRepeatedMessage(m, f, index)
                          : r.GetMessage(m, f));
  }
  return nullptr;
}

Json Repeated(const pb::Message& message, const Field* field) {
  Json items = Json::array();
  const int size = message.GetReflection()->FieldSize(message, field);
  for (int i = 0; i < size; ++i) items.push_back(Value(message, field, i));
  if (!field->is_map()) return items;
  std::map<std::string, Json> sorted;
  for (Json& entry : items) sorted[entry.value("key", "")] = entry["value"];
  return sorted;
}

Json Convert(const pb::Message& message) {
  if (const auto* time = pb::DynamicCastMessage<pb::Timestamp>(&message)) {
    return pb::util::TimeUtil::ToString(*time);
  }
  if (const auto* rpc = pb::DynamicCastMessage<google::rpc::Status>(&message)) {
    const absl::Status status = FromProto(*rpc);
    return {{"code",
             absl::AsciiStrToLower(absl::StatusCodeToString(status.code()))},
            {"reason", ReasonOf(status)},
            {"message", rpc->message()}};
  }
  const pb::Descriptor& type = *message.GetDescriptor();
  if (&type == v1::RankList::descriptor()) {
    return Repeated(message, type.field(0));
  }
  Json object = Json::object();
  for (int i = 0; i < type.field_count(); ++i) {
    const Field* field = type.field(i);
    const std::string name(field->name());
    const bool zero_means_unset = field->has_presence() ||
                                  field->cpp_type() == Field::CPPTYPE_STRING ||
                                  field->cpp_type() == Field::CPPTYPE_ENUM;
    if (field->is_repeated()) {
      object[name] = Repeated(message, field);
      // So that a script can ask whether a result has any.
      if ((field->full_name() == "rankfold.v1.Result.warnings" ||
           &type == v1::Evaluation::descriptor()) &&
          object[name].empty()) {
        object.erase(name);
      }
    } else if (!zero_means_unset ||
               message.GetReflection()->HasField(message, field)) {
      object[name] = Value(message, field, 0);
    }
  }
  return object;
}

void Flatten(const nlohmann::json& value, const std::string& key,
             std::map<std::string, std::string>& settings) {
  // A method with no settings is an empty object too.
  if (value.empty() && !key.starts_with("method.")) return;
  if (!value.is_object() || value.empty()) {
    settings[key] = value.is_string() ? value.get<std::string>() : value.dump();
    if (value.is_number_float()) {
      settings[key] = absl::StrFormat("%.5g", value.get<double>());
    }
    return;
  }
  for (const auto& [name, inner] : value.items()) {
    Flatten(inner, key.empty() ? name : absl::StrCat(key, ".", name), settings);
  }
}

}  // namespace

std::string ToJson(const pb::Message& message, bool indent) {
  return PrintableJson(Convert(message).dump(indent ? 2 : -1, ' ',
                                             /*ensure_ascii=*/false,
                                             Json::error_handler_t::replace));
}

std::map<std::string, std::string> FlatSettings(
    const google::protobuf::Message& message) {
  std::map<std::string, std::string> settings;
  Flatten(nlohmann::json::parse(ToJson(message)), "", settings);
  return settings;
}

std::string StableBytes(const pb::Message& message) {
  std::string bytes;
  {
    pb::io::StringOutputStream sink(&bytes);
    pb::io::CodedOutputStream stream(&sink);
    stream.SetSerializationDeterministic(true);
    message.SerializeToCodedStream(&stream);
  }
  return bytes;
}

std::string ShortName(const pb::EnumValueDescriptor& value) {
  // Every enum starts with PREFIX_UNSPECIFIED.
  const std::string_view prefix =
      absl::StripSuffix(value.type()->value(0)->name(), "UNSPECIFIED");
  return absl::AsciiStrToLower(absl::StripPrefix(value.name(), prefix));
}

}  // namespace rankfold
