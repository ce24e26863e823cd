"""Expanding groups, the largest first, for as long as the picture stays within a number of boxes."""

from heapq import heappop, heappush
from itertools import accumulate, count

from graphxform.inspection.drawing.groups import Group, members, worth
from graphxform.inspection.drawing.items import Item
from graphxform.inspection.drawing.order import producers_first

_FEWEST_RUNS = 4
_MOST_ABREAST = 8


def open_groups(root: Group, boxes: int) -> None:
    """Open what fits. Where a large group has too many children to open, neighbours among them become runs."""
    if len(root.children) > boxes:
        _make_runs(root, boxes // 2)
    spare = boxes - len(root.children)
    queue: list[tuple[int, int, Group]] = []
    ticket = count()
    least = 0  # detail in a corner, next to a large part that stays shut, would only mislead

    def enqueue_children(parent: Group) -> None:
        for child in parent.children:
            if isinstance(child, Group):
                heappush(queue, (-child.worth, next(ticket), child))

    enqueue_children(root)
    while queue:
        group = heappop(queue)[2]
        if group.worth < least:
            break
        if len(group.children) - 1 > spare and group.worth * 4 > root.worth:
            share = spare * group.worth // root.worth // 2
            if share >= _FEWEST_RUNS:
                _make_runs(group, share)
        if len(group.children) - 1 > spare:
            least = max(least, group.worth // 2)
            continue
        spare -= len(group.children) - 1
        group.is_open = True
        enqueue_children(group)


def _make_runs(group: Group, most: int) -> None:
    """Replace the children by at most so many runs, cut where the fewest tensors pass, as between two blocks."""
    strays = _strays(group.children) if most > 2 else []
    gathered = [_run(strays, group)] if strays else []
    apart = set(strays)
    children, widths, forks = _lined_up([child for child in group.children if child not in apart])
    most = max(most - len(gathered), 1)
    # Where nothing or nearly everything crosses a typical gap, the runs will stand side by side, not in a column.
    if not 0 < sorted(widths)[len(widths) // 2] <= len(children) // 4:
        most = min(most, _MOST_ABREAST)
    runs: list[Group | Item] = []
    start = 0
    while start < len(children):
        size = max(-(-len(children) // most), -(-(len(children) - start) // (most - len(runs))))
        end = target = start + size
        if target < len(children):
            window = range(start + (size + 1) // 2, min(start + 2 * size + 1, len(children)))
            end = min(window, key=lambda gap: (widths[gap], not forks[gap], abs(gap - target)))
        runs.append(_run(children[start:end], group))
        start = end
    group.children = runs + gathered


def _run(part: list[Group | Item], parent: Group) -> Group | Item:
    return part[0] if len(part) == 1 else Group("run", "", parent.prefix, part, worth=sum(map(worth, part)))


def _strays(children: list[Group | Item]) -> list[Group | Item]:
    """The children that exchange no data with anything, unless they are the most. They would only widen the picture."""
    owner = {item: child for child in children for item in members(child)}
    connected: set[Group | Item | None] = set()
    for item, child in owner.items():
        for source in item.sources:
            if owner.get(source) is not child:
                connected.update((child, owner.get(source)))
    strays = [child for child in children if child not in connected]
    return strays if len(strays) * 2 < len(children) else []


def _lined_up(children: list[Group | Item]) -> tuple[list[Group | Item], list[int], list[bool]]:
    """The children in the order of execution; and for the gap before each, its width and whether it follows a fork.

    The width is the number of children whose results cross the gap.
    """
    owner = {item: index for index, child in enumerate(children) for item in members(child)}
    producers: list[dict[int, None]] = [{} for _ in children]
    readers: list[list[int]] = [[] for _ in children]
    for item, index in owner.items():
        for source in item.sources:
            if (producer := owner.get(source, index)) != index and producer not in producers[index]:
                producers[index][producer] = None
                readers[producer].append(index)
    order = producers_first(range(len(children)), producers.__getitem__)
    place = {index: position for position, index in enumerate(order)}
    # A dead end, such as the update of an average, stays with what it reads.
    order.sort(key=lambda i: place[i] if readers[i] or not producers[i] else max(map(place.__getitem__, producers[i])))
    place = {index: position for position, index in enumerate(order)}
    changes = [0] * (len(children) + 1)
    for position, index in enumerate(order):
        changes[position + 1] += 1
        changes[max([position, *map(place.__getitem__, readers[index])]) + 1] -= 1
    return [children[i] for i in order], list(accumulate(changes)), [False, *(len(readers[i]) > 1 for i in order)]
