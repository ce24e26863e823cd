"""Check graphxform against TensorFlow on random programs. See docs/testing.md."""

import benchmarks.corpus  # noqa: F401  (for the settings that must precede the import of TensorFlow)
