# Sentiment on GLUE's SST-2. Put its train.tsv and dev.tsv in sst2/ beside this
# file, with the vocab.txt of bert-base-uncased.
task: text_classification
data:
  train: sst2/train.tsv
  eval: sst2/dev.tsv
  tokenizer: vocab.txt
