"""The writer of TensorFlow Lite files."""
