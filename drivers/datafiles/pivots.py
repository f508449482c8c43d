"""What an .xlsx workbook says of the rows of a pivot table."""

from xml.etree.ElementTree import Element

from .groups import Group
from .layout import Pivot, area_of


def read_pivot(definition: Element) -> Pivot | None:
    """None if it does not list its rows, as some programs leave that to the next one that opens the file."""
    location = definition.find("{*}location")
    items = definition.findall("{*}rowItems/{*}i")
    if location is None or not items or definition.find("{*}rowFields/*") is None:
        return None
    area = area_of(location.get("ref", "A1"))
    area = area._replace(top=area.top + int(location.get("firstDataRow", 0)))
    if area.top + len(items) - 1 != area.bottom:
        return None
    labels = range(area.left, area.left + int(location.get("firstDataCol", 0)))

    totals: set[int] = set()
    groups: list[Group] = []
    heads: list[tuple[int, int]] = []  # Of each row that may yet have rows below it: its number, and its depth.

    def close(shared: int, last: int) -> None:
        while heads and heads[-1][1] > shared:
            head, _ = heads.pop()
            if head < last:
                groups.append(Group(head, last, labels))

    for number, item in enumerate(items, area.top):
        shared = int(item.get("r", 0))  # How many labels it has in common with the row above.
        close(shared, number - 1)
        if item.get("t", "data") == "data":
            heads.append((number, shared + len(item.findall("{*}x"))))
        else:
            totals.add(number)
    close(0, area.bottom)
    totals.update(group.head for group in groups)
    return Pivot(area, labels, totals, sorted(groups, key=lambda group: group.head))
