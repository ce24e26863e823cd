"""Lossy passes that store or compute floats in fewer bits."""
