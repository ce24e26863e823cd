"""Passes on quantized types and weights."""
