"""Passes that replace ops by those that more runtimes have."""
