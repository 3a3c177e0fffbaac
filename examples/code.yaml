# A small masked language model of source code, on bytes. Put CoSQA's functions
# in cosqa_code/ beside this file, as JSON Lines with a `code` key.
task: masked_lm
model:
  dropout: 0
data:
  train: cosqa_code/functions.jsonl
  tokenizer: bytes
  holdout_last: true
optimizer:
  learning_rate: 7e-4
training:
  epochs: 5
  batch_size: 16
