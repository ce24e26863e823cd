"""The translations that only ONNX has, or that replace a shared one."""
