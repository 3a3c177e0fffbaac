# What `./run demo` trains. It writes snippets.jsonl beside a copy of this file.
task: text_classification
data:
  train: snippets.jsonl # Columns are detected, and a tenth of the rows is held out.
  max_length: 64
method:
  comera:
    target_ratio: 0.25 # Keep a quarter of the core entries.
    late_fraction: 0.75
training:
  epochs: 16
