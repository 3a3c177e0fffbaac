exports_files(["nvcc.py"])
