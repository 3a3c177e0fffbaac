# Entailment on MultiNLI. Put its training and matched dev rows in mnli/ beside
# this file, with the vocab.txt of bert-base-uncased.
task: text_classification
data:
  train: mnli/train.jsonl.gz
  eval: mnli/dev_matched.jsonl
  tokenizer: vocab.txt
