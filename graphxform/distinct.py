"""Telling things apart by the cheapest test that will do."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_Item = TypeVar("_Item", bound=Hashable)


def refined_keys(items: Iterable[_Item], *tests: Callable[[_Item], Hashable]) -> dict[_Item, Hashable]:
    """Keys that are equal only for items on which all tests agree. A test runs only where keys are still shared."""
    keys: dict[_Item, Hashable] = dict.fromkeys(items, ())
    for test in tests:
        counts = Counter(keys.values())
        keys = {item: (key, test(item)) if counts[key] > 1 else key for item, key in keys.items()}
    return keys
