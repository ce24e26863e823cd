"""Passes that replace quantized types and ops by ordinary ones."""
