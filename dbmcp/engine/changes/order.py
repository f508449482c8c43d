"""Orders tables and rows so that each comes after those that it refers to."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from dbmcp.engine.changes.model import Layout, Link, Row, values_of

_T = TypeVar("_T", bound=Hashable)


def parents_first(layouts: Sequence[Layout], links: Sequence[Link]) -> list[Layout]:
    """A cycle is broken at a key that can be null, where there is one."""

    def parents(child: Layout, among: Sequence[Link]) -> list[Layout]:
        return [link.parent for link in among if link.child is child and link.parent in layouts]

    firm = [link for link in links if not any(link.child.fields[place].nullable for place in link.columns)]
    ordered = _sorted(layouts, lambda child: parents(child, links))
    return _sorted(ordered, lambda child: parents(child, firm))


def referred_rows_first(layout: Layout, rows: Sequence[Row], links: Sequence[Link]) -> list[Row]:
    """For a table that refers to itself."""
    own = _links_to_itself(layout, links)
    if not own:
        return list(rows)
    places = {(link, values_of(row, link.references)): n for link in own for n, row in enumerate(rows)}

    def parents(child: int) -> list[int]:
        referred = [(link, values) for link in own if None not in (values := values_of(rows[child], link.columns))]
        return [places[each] for each in referred if each in places]

    return [rows[place] for place in _sorted(range(len(rows)), parents)]


def _links_to_itself(layout: Layout, links: Sequence[Link]) -> list[Link]:
    return [link for link in links if link.child is layout and link.parent is layout]


def _sorted(items: Iterable[_T], parents: Callable[[_T], Iterable[_T]]) -> list[_T]:
    """Unlike graphlib, it keeps the given order where it can, and puts up with cycles."""
    seen: set[_T] = set()
    ordered: list[_T] = []
    for item in items:
        path = [] if item in seen else [(item, iter(parents(item)))]
        seen.add(item)
        while path:
            for parent in path[-1][1]:
                if parent not in seen:
                    seen.add(parent)
                    path.append((parent, iter(parents(parent))))
                    break
            else:
                ordered.append(path.pop()[0])
    return ordered
