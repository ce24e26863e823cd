"""The parts of fold-constants."""
