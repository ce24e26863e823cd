"""What is in a model: a summary of the whole, one node, or the nodes of one op."""
