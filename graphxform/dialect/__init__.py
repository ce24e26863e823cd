"""What TensorFlow's types, tensors, attributes and ops mean. Nothing here knows about graphs."""
