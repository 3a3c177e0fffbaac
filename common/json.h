#ifndef RANKFOLD_COMMON_JSON_H_
#define RANKFOLD_COMMON_JSON_H_

#include <map>
#include <string>

#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"

namespace rankfold {

// Rankfold's JSON, which differs from Protocol Buffers' own: keys are in
// snake_case, 64-bit integers are numbers, enum values are short, and a
// RankList is an array. Unset fields and empty strings are left out.
// The result is one line, unless `indent` is true.
std::string ToJson(const google::protobuf::Message& message,
                   bool indent = false);

// The values that are set, by their keys as --set writes them.
std::map<std::string, std::string> FlatSettings(
    const google::protobuf::Message& message);

// The binary encoding, with maps in a fixed order, for hashing.
std::string StableBytes(const google::protobuf::Message& message);

// STATE_SUCCEEDED becomes "succeeded".
std::string ShortName(const google::protobuf::EnumValueDescriptor& value);

template <typename Enum>
  requires std::is_enum_v<Enum>
std::string ShortName(Enum value) {
  const auto* known =
      google::protobuf::GetEnumDescriptor<Enum>()->FindValueByNumber(value);
  return known == nullptr ? std::to_string(value) : ShortName(*known);
}

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_JSON_H_
