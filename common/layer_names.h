#ifndef RANKFOLD_COMMON_LAYER_NAMES_H_
#define RANKFOLD_COMMON_LAYER_NAMES_H_

#include <string>

#include "absl/strings/str_replace.h"
#include "common/text.h"

namespace rankfold {

// Such as "0.attention.query". Tables show it, and a pattern may match it.
inline std::string ShortLayerName(const std::string& name) {
  return absl::StrReplaceAll(Printable(name, 100),
                             {{"roberta.", ""},
                              {"bert.", ""},
                              {"distilbert.", ""},
                              {"transformer.layer.", ""},
                              {"encoder.layer.", ""},
                              {"embeddings.", ""},
                              {"model.layers.", ""},
                              {"model.", ""},
                              {".self_attn", ".attention"},
                              {"_proj", ""},
                              {".self", ""},
                              {".dense", ""}});
}

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_LAYER_NAMES_H_
