"""The parts of lower-ref-ops."""
