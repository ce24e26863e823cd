"""Measurements of speed and memory, and checks on whole folders of models. Run them from the project's root."""
