"""Passes that move facts between attributes, defaults and types."""
