"""Shape rules, a module for each family of ops.

A rule may assume that the op succeeds, and must hold for every run in which it does. What it cannot
prove it leaves unknown. Nor may it contradict TensorFlow's own shape function, even where that is
wrong, or a graph annotated with it would not import.
"""
