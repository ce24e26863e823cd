"""The parts of set-batch-size: a dataflow analysis of the batch axis, its transfer rules, and the edits."""
