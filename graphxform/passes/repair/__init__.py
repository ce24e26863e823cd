"""Passes that mend graphs which TensorFlow refuses."""
