"""Freezing: from a model and its checkpoint to a graph that runs alone. Not a pass: it needs the checkpoint."""
