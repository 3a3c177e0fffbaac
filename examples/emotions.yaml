# Any of 28 emotions for each comment of GoEmotions. Put its train.tsv and dev.tsv in goemotions/
# beside this file. They have no header.
task: multi_label_classification
model:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
data:
  train: goemotions/train.tsv
  eval: goemotions/dev.tsv
  column_names: [text, labels, id]
method: dense
