# Tunes RoBERTa on GLUE's SST-2 with forward passes only.
task: text_classification
model:
  pretrained: FacebookAI/roberta-base
data:
  train: sst2/train.tsv
  eval: sst2/dev.tsv
  prompt: "<sentence> It was <mask>."
  label_words: {"0": terrible, "1": great}
method: low_rank_lr
optimizer:
  learning_rate: 4e-6
training:
  max_steps: 400
  batch_size: 16
