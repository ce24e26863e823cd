"""Facts about a graph. Each analysis is a snapshot: edits do not update it."""
