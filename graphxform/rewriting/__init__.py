"""Rules, the rewriter and its driver: the one home of TensorFlow's subtleties in editing a graph."""
