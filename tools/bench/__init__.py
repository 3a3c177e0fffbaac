"""Times a training step of encoder-6 in Rankfold and in PyTorch."""
