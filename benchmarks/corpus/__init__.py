"""Check graphxform against TensorFlow on a folder of models. See docs/testing.md."""

import os

# TensorFlow reads these once, as it is imported.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # its kernels round differently from one graph to the next
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
