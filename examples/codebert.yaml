# A few steps of the CoMERA paper's CodeBERT-sized model, to time it. Put the
# tokenizer.json of roberta-base beside this file, and the data as for code.yaml.
task: masked_lm
model:
  preset: codebert-large
data:
  train: cosqa_code/functions.jsonl
  tokenizer: tokenizer.json
  holdout: 0.001
method:
  comera: {target_ratio: 1}
training:
  max_steps: 10
  batch_size: 4
