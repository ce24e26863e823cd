"""Mutation testing of `compare`: plant small faults, and count those that it finds. See docs/testing.md."""

import benchmarks.corpus  # noqa: F401  (for the settings that must precede the import of TensorFlow)
