"""Passes on the state that a model keeps from one call to the next."""
