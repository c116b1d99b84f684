"""Group items that share a key, directly or through other items."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence


def group_by_shared_keys[T](
    items: Sequence[T], list_keys: Callable[[T], Iterable[Hashable]]
) -> list[list[T]]:
    """Return the connected components of `items`. They do not depend on the order of `items`."""
    parents = list(range(len(items)))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    first_indices: dict[Hashable, int] = {}
    for index, item in enumerate(items):
        for key in list_keys(item):
            parents[find_root(index)] = find_root(first_indices.setdefault(key, index))

    groups = defaultdict[int, list[T]](list)
    for index, item in enumerate(items):
        groups[find_root(index)].append(item)
    return list(groups.values())
