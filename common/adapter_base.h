#ifndef RANKFOLD_COMMON_ADAPTER_BASE_H_
#define RANKFOLD_COMMON_ADAPTER_BASE_H_

#include <map>
#include <string>

#include "common/json_file.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// `rankfold.base` of an adapter's config.json. It throws as Json does.
inline v1::ModelSource ReadBase(const Json& json) {
  v1::ModelSource base;
  base.set_name(json.at("name").get<std::string>());
  base.set_revision(ValueOr<std::string>(json, "revision", ""));
  for (const auto& [file, sha256] : json.at("weights").items()) {
    (*base.mutable_weights())[file] = sha256.get<std::string>();
  }
  return base;
}

inline Json WriteBase(const v1::ModelSource& base) {
  Json json = {{"name", base.name()},
               {"weights", std::map<std::string, std::string>(
                               base.weights().begin(), base.weights().end())}};
  if (!base.revision().empty()) json["revision"] = base.revision();
  return json;
}

// Ends an error about a base that is missing or has changed.
inline constexpr char kBaseRemedy[] =
    "put the model that it was trained on, or a link to it, in the adapter's "
    "folder as `base`";

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_ADAPTER_BASE_H_
