"""Checks and benchmarks the GPU path with only nvcc and PyTorch."""
