"""A topological order that tolerates cycles."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

_Thing = TypeVar("_Thing", bound=Hashable)


def producers_first(things: Sequence[_Thing], producers: Callable[[_Thing], Iterable[_Thing]]) -> list[_Thing]:
    """Depth first from the ends, which keeps each branch in one piece."""
    used = {producer for thing in things for producer in producers(thing)}
    seen: set[_Thing] = set()
    order = []
    for start in [*(thing for thing in things if thing not in used), *things]:
        stack = [] if start in seen else [(start, iter(producers(start)))]
        seen.add(start)
        while stack:
            for producer in stack[-1][1]:
                if producer not in seen:
                    seen.add(producer)
                    stack.append((producer, iter(producers(producer))))
                    break
            else:
                order.append(stack.pop()[0])
    return order
