# The CoMERA paper's DLRM, with tables of the sizes that the whole Kaggle data
# needs: 33.8 million rows of width 128.
task: click_prediction
model:
  preset: dlrm-large
data:
  train: criteo/train.txt
  holdout_last: true
  table_rows:
    [1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194,
     27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572]
training:
  epochs: 10
