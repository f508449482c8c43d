"""What a record's statements did to each row, taken together, and how the database compares with that now."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from dbmcp.engine.changes.model import Layout, Row, Values
from dbmcp.engine.changes.recorder import RowStore
from dbmcp.features.write.undo.record import Step

State = dict[Layout, dict[Values, Row | None]]  # By key; None where there is no row.


def ends(steps: Sequence[Step]) -> tuple[State, State]:
    """The rows before the first statement, and after the last."""
    first: State = defaultdict(dict)
    last: State = defaultdict(dict)
    for layout, pairs in (each for step in steps for each in step.items()):
        # A statement changes its rows at once: one may take the key that another gives up.
        for before in (before for before, _ in pairs if before):
            first[layout].setdefault(key := layout.key_of(before), before)
            last[layout][key] = None
        for after in (after for _, after in pairs if after):
            first[layout].setdefault(key := layout.key_of(after), None)
            last[layout][key] = after
    return dict(first), dict(last)


def present(store: RowStore, like: State) -> State:
    """The rows that have those keys now."""
    state: State = {}
    for layout, rows in like.items():
        expected = [key for key, row in rows.items() if row]
        unexpected = [key for key, row in rows.items() if not row]
        read = store.find(layout, expected) if expected else []
        read += store.peek(layout, unexpected) if unexpected else []
        found = {layout.key_of(row): row for row in read}
        state[layout] = {key: found.get(key) for key in rows}
    return state


def mismatches(
    expected: State, actual: Mapping[Layout, Mapping[Values, Row | None]]
) -> Iterator[tuple[Layout, Values]]:
    for layout, rows in expected.items():
        yield from ((layout, key) for key, row in rows.items() if not layout.is_same(row, actual[layout][key]))
