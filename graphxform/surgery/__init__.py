"""Jobs on whole models that are no pass: joining two, and reading out the weights."""
