"""The tags of the fields that the GraphDef reader and writer frame themselves."""

from graphxform.wire import tag

GRAPH_NODE, GRAPH_LIBRARY = tag(1), tag(2)
LIBRARY_FUNCTION = tag(1)
FUNCTION_SIGNATURE = tag(1)
FUNCTION_NODE = tag(3)
NODE_NAME, NODE_OP, NODE_INPUT, NODE_DEVICE, NODE_ATTR = map(tag, range(1, 6))
ENTRY_KEY, ENTRY_VALUE = tag(1), tag(2)

SMALL_BYTES = 512  # up to this size an attribute is copied and shared; above it, it stays a view
