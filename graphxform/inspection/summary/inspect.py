"""`gx.inspect`."""

from typing import Any, overload

from graphxform.api import bulk_work
from graphxform.inspection.opening import Tags, open_model
from graphxform.inspection.summary.detail import Detail, describe
from graphxform.inspection.summary.overview import Summary, summarize
from graphxform.inspection.summary.search import Matches, find_names, find_ops


@overload
def inspect(model: Any, *, tags: Tags = None, node: None = None, op: None = None) -> Summary: ...
@overload
def inspect(model: Any, *, tags: Tags = None, node: str, op: None = None) -> Any: ...  # a Detail, or for a glob Matches
@overload
def inspect(model: Any, *, tags: Tags = None, node: None = None, op: str) -> Matches: ...
@overload
def inspect(model: Any, *, tags: Tags = None, node: str | None, op: str | None) -> Summary | Detail | Matches: ...
def inspect(
    model: Any, *, tags: Tags = None, node: str | None = None, op: str | None = None
) -> Summary | Detail | Matches:
    """Summarize a module, or anything that `load` reads. The result prints as text, and has `to_dict()`.

    With `node`, a name or `node@function`, describe that node instead; with a glob there, list those that fit it.
    With `op`, find the nodes of that op.
    """
    if node is not None and op is not None:
        raise ValueError("give a node or an op, not both")
    with bulk_work():
        module = open_model(model, tags, borrows=node is None)
        if node is not None:
            is_glob = not set("*?[").isdisjoint(node) and not any(each.name == node for each in module.nodes())
            return find_names(module, node) if is_glob else describe(module, node)
        return summarize(module) if op is None else find_ops(module, op)
