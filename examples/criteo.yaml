# Clicks on Criteo's Kaggle data. Put its train.txt in criteo/ beside this file.
task: click_prediction
data:
  train: criteo/train.txt
  holdout_last: true # The rows are in order of time.
