"""A module as MLIR text, in TensorFlow's `tf` and `tf_executor` dialects."""

from graphxform.formats.mlir.functions import to_mlir

__all__ = ["to_mlir"]
