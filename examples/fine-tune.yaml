# Fine-tunes BERT on GLUE's RTE, with the last four blocks as tensor trains.
task: text_classification
model:
  pretrained: google-bert/bert-base-uncased
data:
  train: rte/train.tsv
  eval: rte/dev.tsv
method:
  comera:
    layers: ["*.layer.[89].*", "*.layer.1[01].*"]
    order: 1 # Pretrained matrices have little structure beyond low rank.
    max_rank: 128
    target_ratio: 1
training:
  epochs: 1
  batch_size: 16
