"""Islands: parts of a body that stand in a function of their own, and run as one call."""
