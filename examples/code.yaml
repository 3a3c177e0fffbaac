# A small masked language model of source code, on bytes. Put CoSQA's functions
# in cosqa_code/ beside this file, as JSON Lines with a `code` key.
task: masked_lm
data:
  train: cosqa_code/functions.jsonl
  tokenizer: bytes
  holdout_last: true
