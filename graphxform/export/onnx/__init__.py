"""The ONNX writer. `registry.py` says which ops it takes, and so is the target `onnx`."""
