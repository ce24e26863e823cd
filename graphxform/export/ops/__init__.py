"""The translations of TensorFlow's ops that all formats share, by family."""
