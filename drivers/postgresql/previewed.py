"""A write in a dry run on PostgreSQL. It has no snapshot of its own, and may have any number of rows."""

from collections.abc import Callable, Iterator, Sequence

from dbmcp.plugin import Rows
from dbmcp.plugin.changes import MAX_ROWS, SHOWN_ROWS, Job, Layout, NotCaptured, Pair, Row, TooManyRows

from .returned import Returned
from .rows import PostgreSQLRows, text_of

_LEAD = 3  # Each row of the result begins with its number, the count of all, and its proof.


class Previewed(Returned):
    """Gives the first rows whole, and of an UPDATE's others the columns that can change."""

    def __init__(self, store: PostgreSQLRows, job: Job, layout: Layout, take: Callable[[list[Pair]], None]) -> None:
        super().__init__(store, job, layout, take)
        self._own_at += _LEAD
        self._most_rows = SHOWN_ROWS if self._is_delete else store.most_rows
        self._compared = job.scope.settable(layout).union(layout.key)
        self._count = 0
        self._doubt = ""
        self.are_first_proved = True

    def _new_values(self, handle: str) -> list[str]:
        layout = self._layout
        if self._is_delete:  # They become text only where they are shown.
            return [f"{handle}.{self._store.column(layout, place)}" for place in range(len(layout.fields))]
        texts = [
            text if place in self._compared else "NULL::text" for place, text in enumerate(super()._new_values(handle))
        ]
        # A row that moves to another partition has no xmin.
        return texts if self._is_rekeying else [*texts, f"{handle}.xmin"]

    def _outer_query(self) -> str:
        layout, has_own_rows = self._layout, bool(self._job.parts.returning)
        count = "(SELECT count(*) FROM dbmcp_written)"
        limit = f"CASE WHEN {count} > {self._most_rows} THEN {SHOWN_ROWS} ELSE {self._most_rows} END"
        numbered = "SELECT row_number() OVER () AS dbmcp_number, * FROM dbmcp_written"
        if not has_own_rows:
            numbered += f" LIMIT {limit}"
        values = ["w.dbmcp_number", count, self._proof()]
        if self._is_delete:
            values += [_if_shown(text_of(each, f"w.dbmcp_new{place}")) for place, each in enumerate(layout.fields)]
        else:
            old = enumerate(self._store.texts(layout, "o"))
            values += [text if place in self._compared else _if_shown(text) for place, text in old]
            values += [f"w.dbmcp_new{place}" for place in range(len(layout.fields))]
        if has_own_rows:
            values.append("w.*")
        join = self._old_rows(f"w.dbmcp_number <= {limit}")
        return f"SELECT {', '.join(values)} FROM ({numbered}) w {join} ORDER BY 1"

    def _proof(self) -> str:
        """The snapshot's row is the one that the write replaced only if nobody else replaced it in between."""
        if self._is_delete or self._is_rekeying:
            return "true"
        return f"o.xmax = w.dbmcp_new{len(self._layout.fields)}"

    def _own_rows(self, result: Rows, rows: Iterator[Row], own: Sequence[int]) -> Iterator[Row]:
        last = 0
        for row in rows:
            number, self._count = int(row[0]), int(row[1])
            if number == last:  # An heir has no unique key, so the join can find several rows.
                self._note_doubt(number, "Its key is not unique.")
                continue
            last = number
            if number <= SHOWN_ROWS or self._count <= self._most_rows:
                self._take([self._pair(number, row)])
            yield [row[place] for place in own]
        result.affected = self._count

    def _pair(self, number: int, row: Row) -> Pair:
        layout = self._layout
        width = len(layout.fields)
        old, new = row[_LEAD : _LEAD + width], row[_LEAD + width : self._own_at]
        if self._is_delete:
            return old, None
        if old[layout.key[0]] is None:
            self._note_doubt(number, "A trigger changed a row's key, by which it is found again.")
        elif not row[2]:  # Where any column may have changed, the other transaction's would count as the write's.
            is_mixed_up = self._job.scope.may_change_twice(layout)
            self._note_doubt(number, "Another transaction used one of its rows meanwhile." if is_mixed_up else "")
        after = list(old)
        for place in self._compared:
            after[place] = new[place]
        return old, after

    def _note_doubt(self, number: int, reason: str) -> None:
        self.are_first_proved &= number > SHOWN_ROWS
        self._doubt = self._doubt or reason

    def check_all_given(self) -> None:
        """Raises NotCaptured unless the changes of all the rows are known."""
        if self._count > MAX_ROWS:
            raise TooManyRows
        if self._count > self._most_rows:
            raise NotCaptured("This engine gives too few of its rows to count the changes.")
        if self._doubt:
            raise NotCaptured(self._doubt)


def _if_shown(text: str) -> str:
    return f"CASE WHEN w.dbmcp_number <= {SHOWN_ROWS} THEN {text} END"
