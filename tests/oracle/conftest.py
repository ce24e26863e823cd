"""Settings that TensorFlow reads once, as it is imported."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # its kernels round differently from one graph to the next
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
