"""Converting models on disk: one, or all in a tree."""
