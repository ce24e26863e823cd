"""The graph in memory: modules, functions, graphs, nodes and values; their edits; and the verifier.

The classes here are friends: they reach into each other's underscored members, as do the readers
and writers in `formats`. Everything else uses their public methods.
"""
