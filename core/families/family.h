#ifndef RANKFOLD_CORE_FAMILIES_FAMILY_H_
#define RANKFOLD_CORE_FAMILIES_FAMILY_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "core/families/config.h"
#include "core/schema/head_spec.h"
#include "core/schema/model_graph.h"
#include "core/schema/preset.h"
#include "core/schema/spec_checks.h"
#include "rankfold/v1/plan.pb.h"

namespace rankfold {

// All that is particular to one architecture. Each has a file in this folder,
// and a line in families.inc.
class Family {
 public:
  struct Traits {
    std::vector<HeadKind> heads;
    // The keys of `model` that apply, besides preset, pretrained, architecture
    // and width.
    std::vector<std::string_view> keys;
    // The smallest first. Any family with the same heads can use them.
    std::vector<Preset> presets;
    // Whether transformers has the architecture, and so can load an export.
    bool in_transformers = true;
    // Starts the names of the body's tensors, except in a model that was saved
    // without a head.
    std::string_view prefix;
    // Rows of the position table that come before a text's first token.
    int reserved_positions = 0;
    // Whether transformers' own head can pool by the mean.
    bool pools_by_mean = false;
    // Whether transformers reads no vocab.txt for it.
    bool needs_tokenizer_json = false;
  };

  explicit Family(Traits traits) : traits_(std::move(traits)) {}
  virtual ~Family() = default;

  const Traits& traits() const { return traits_; }

  // Fills in and checks `spec.model`. The data settings are resolved already.
  virtual void Resolve(const Preset& preset, v1::JobSpec& spec,
                       SpecChecks& checks) const = 0;
  // The same for what depends on `plan.data`.
  virtual absl::Status FitToData(v1::Plan& plan) const {
    return absl::OkStatus();
  }

  virtual ModelGraph Graph(const v1::Plan& plan,
                           const HeadSpec& head) const = 0;

  // Sets the sizes, the vocabulary, the special tokens and the kind of head.
  // Refuses a setting that the graph cannot express.
  virtual absl::Status ReadConfig(const ConfigFile& file,
                                  StoredConfig& config) const = 0;
  // The inverse.
  virtual OrderedJson WriteConfig(const v1::Plan& plan, HeadKind head,
                                  const SpecialTokens& tokens) const = 0;

  // Tied tensors are saved under only one of their names. This maps the graph's
  // name to the other.
  virtual std::map<std::string, std::string> TiedNames(
      const v1::ModelSpec& model) const {
    return {};
  }

 private:
  Traits traits_;
};

#define RANKFOLD_FAMILY(architecture, Name) const Family& Name##Family();
#include "core/families/families.inc"
#undef RANKFOLD_FAMILY

}  // namespace rankfold

#endif  // RANKFOLD_CORE_FAMILIES_FAMILY_H_
