"""Facts about a graph. An analysis is a snapshot; `Analyses` says what holds for nodes that are added later."""
