"""Whether TensorFlow would take a model, and how to mend one that it would not."""
