"""Passes that only the Graph Transform Tool's recipes ask for."""
