"""Passes on calls, branches and loops."""
