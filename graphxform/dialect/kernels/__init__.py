"""The kernels that fold constants, a module for each family of ops.

A kernel gives exactly what TensorFlow's CPU kernel gives, up to rounding. Where it is unsure, or where
TensorFlow would fail, it declines by returning None.
"""
