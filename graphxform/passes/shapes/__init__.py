"""Passes that infer, set and tie shapes."""
