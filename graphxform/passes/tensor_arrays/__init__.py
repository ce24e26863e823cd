"""The pass `lower-tensor-arrays`, which turns TensorFlow 1's tensor arrays into tensor lists."""
