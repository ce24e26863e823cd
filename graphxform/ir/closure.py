"""The transitive closure of a relation, without recursion."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_Item = TypeVar("_Item", bound=Hashable)


def closure(seeds: Iterable[_Item], step: Callable[[_Item], Iterable[_Item]]) -> set[_Item]:
    """The seeds, and all that repeated steps lead to."""
    reached = set(seeds)
    pending = list(reached)
    while pending:
        for item in step(pending.pop()):
            if item not in reached:
                reached.add(item)
                pending.append(item)
    return reached
