# Fine-tunes BERT on GLUE's SST-2, with the last four blocks as tensor trains.
task: text_classification
model:
  pretrained: google-bert/bert-base-uncased
data:
  train: sst2/train.tsv
  eval: sst2/dev.tsv
method:
  comera:
    layers: ["*.layer.[89].*", "*.layer.1[01].*"]
    max_rank: 128
    target_ratio: 1
training:
  max_steps: 150
  batch_size: 32
