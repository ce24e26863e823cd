"""Pictures of graphs.

`items` copies the graph, with each function's body in the place of its call. `clutter`, `weights` and `focus` thin
that copy out, `groups` and `opening` fit it into a number of boxes, `picture` and `labels` say what each box and arrow
shows, and `dot` and `graphviz` write it.
"""
