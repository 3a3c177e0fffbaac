#ifndef RANKFOLD_TOOLS_GPU_CHECK_ENCODER_H_
#define RANKFOLD_TOOLS_GPU_CHECK_ENCODER_H_

#include <vector>

#include "kernels/graph/trainable.h"
#include "kernels/kernels.h"

namespace rankfold::gpu_check {

using Sizes = std::vector<int64_t>;

struct EncoderShape {
  int64_t blocks, heads, tokens, positions, vocabulary, rank, embedding_rank;
  // The factors of the width and of the hidden units, largest first.
  Sizes width, hidden;
  // The factors of the word embedding's rows and columns, two in each half.
  Sizes word_rows, word_columns;
};

// A tensorised BERT classifier and its AdamW, on the same kernels as a job's.
// Those of core/ need Protocol Buffers, which this check must do without. It
// lacks only CoMERA's penalties and pruning, which touch the gates alone.
class Encoder {
 public:
  // With `general`, blocks take the path of dense and mixed models.
  Encoder(EncoderShape shape, const Kernels& kernels, at::Device device,
          bool general = false);

  // Its figures are the loss and the rate, which rises for ten steps.
  Trainable AsTrainable();

  // Random rows on the host. If `ragged`, the first is cut short.
  std::vector<at::Tensor> Batch(int64_t rows, int64_t seed, bool ragged) const;

  // Halves every rank, as a compaction might.
  void HalveRanks();

  const at::Tensor& values() const { return flat_.values; }

 private:
  void AddTrain(const Sizes& modes, int64_t rank, double sigma);
  // Makes parameters_ views of new buffers. Each entry of `parts` has the
  // values and the two moments of one parameter, stacked.
  void Pack(const std::vector<at::Tensor>& parts);
  at::Tensor Loss(const std::vector<at::Tensor>& inputs) const;
  at::Tensor Step(const std::vector<at::Tensor>& inputs);

  EncoderShape shape_;
  const Kernels& kernels_;
  at::Device device_;
  bool general_;
  // The cores, then the gates, then the rest in their order of use.
  std::vector<at::Tensor> parameters_;
  // For each half of a train, its cores' gate rows.
  std::vector<Sizes> runs_;
  int64_t cores_ = 0;
  int64_t bonds_ = 0;
  AdamBuffers flat_;
  at::Tensor step_;
};

}  // namespace rankfold::gpu_check

#endif  // RANKFOLD_TOOLS_GPU_CHECK_ENCODER_H_
