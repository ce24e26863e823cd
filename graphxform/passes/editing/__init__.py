"""Passes that make the edit which the user spells out."""
