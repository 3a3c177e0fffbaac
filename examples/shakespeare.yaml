# A byte-level language model of Tiny Shakespeare. Put its input.txt in
# tinyshakespeare/ beside this file.
task: causal_lm
model:
  preset: llama-tiny
data:
  train: tinyshakespeare/input.txt
  tokenizer: bytes
  holdout_last: true
method:
  comera: {target_ratio: 0.45}
training:
  epochs: 6
