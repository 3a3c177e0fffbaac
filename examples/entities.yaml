# Named entities of WNUT-17. Put its train.conll and dev.conll in wnut17/ beside this file.
task: token_classification
model:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
data:
  train: wnut17/train.conll
  eval: wnut17/dev.conll
method: dense
