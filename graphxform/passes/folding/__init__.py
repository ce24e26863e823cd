"""Passes that compute ahead of a run."""
