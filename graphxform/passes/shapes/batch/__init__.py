"""The parts of set-batch-size: what a tensor has to do with the batch, how ops pass that on, and the edits."""
