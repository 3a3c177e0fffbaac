#include <torch/library.h>

#include <string>

TORCH_LIBRARY(rankfold, library) {
  const std::string rest =
      " tensors, int[] integers, float[] reals) -> Tensor[]";
  for (const std::string name :
       {"merge_cores", "ttm_lookup", "embedding_norm", "drop", "drop_add_norm",
        "attention", "attention_sublayer", "feed_forward_sublayer",
        "rank_attention", "feed_forward", "rms_norm", "rotate",
        "gated_feed_forward", "cross_entropy", "fold_heads", "rotary_sublayer",
        "gated_sublayer"}) {
    for (const char* direction : {"(Tensor[]", "_backward(Tensor[]"}) {
      library.def(std::string(name).append(direction).append(rest).c_str());
    }
  }
  library.def(("attention_sublayer_again(Tensor[]" + rest).c_str());
  library.def(("rotary_sublayer_again(Tensor[]" + rest).c_str());
  library.def(("adamw_(Tensor(a!)[]" + rest).c_str());
}
