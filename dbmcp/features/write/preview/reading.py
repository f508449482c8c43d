"""A dry run's first rows where no recorder shows them: by a read that is proved afterwards, or by RETURNING."""

from collections.abc import Iterator
from functools import reduce

from dbmcp.catalog.model import Table
from dbmcp.engine.changes.contract import NotCaptured
from dbmcp.engine.changes.model import SHOWN_ROWS, Pair, Rewrite, Row
from dbmcp.features.write.own_reads import OwnReads
from dbmcp.gate.gate import Admitted
from dbmcp.results.rows import Rows
from dbmcp.sql.parameters import Query
from dbmcp.sql.write_parts import WriteParts


def shown_columns(table: Table) -> list[str]:
    return [column.name for column in table.columns if column.in_star]


class ReturnedRows:
    """Every deleted row comes over the connection, so this is for a DELETE that no read beforehand can foretell."""

    has_all_rows = False

    def __init__(self, admitted: Admitted, parts: WriteParts, table: Table) -> None:
        columns, quote = shown_columns(table), admitted.statement.rules.quote
        pieces = [admitted.span([*parts.with_list, *parts.body]), Query.of("RETURNING")]
        if parts.returning:  # The write's own values come first, as MariaDB takes a `*` nowhere else.
            pieces += [admitted.span(parts.returning), Query.of(",")]
        pieces.append(Query.of(", ".join(f"{quote(name)} AS dbmcp_{place}" for place, name in enumerate(columns))))
        self.rewrite: Rewrite | None = Rewrite(reduce(Query.then, pieces), self._take_rows)
        self._width = len(columns)
        self._pairs: list[Pair] = []

    def _take_rows(self, result: Rows) -> None:
        result.columns, result.rows = result.columns[: -self._width], self._own_rows(result.rows)

    def _own_rows(self, rows: Iterator[Row]) -> Iterator[Row]:
        for row in rows:
            if len(self._pairs) < SHOWN_ROWS:
                self._pairs.append((row[-self._width :], None))
            yield row[: -self._width]

    def pairs(self, affected: int) -> list[Pair]:
        return self._pairs


class SelectedRows:
    """Reads the rows that the write selects, and afterwards proves by their keys that they are the ones it changed."""

    rewrite = None

    def __init__(self, reads: OwnReads, parts: WriteParts, table: Table, *, is_repeatable: bool) -> None:
        self._reads = reads
        self._parts = parts
        self._table = table
        self._is_repeatable = is_repeatable
        if not table.primary_key and (parts.verb == "update" or not is_repeatable):
            raise NotCaptured("The table has no primary key, by which a row is found again.")
        columns = shown_columns(table)
        keys = [f"{key} AS dbmcp_key{place}" for place, key in enumerate(reads.exactly(table, table.primary_key))]
        self._width = len(columns)
        self._select_list = ", ".join([*map(reads.quote, columns), *keys])

        rows = reads.selected(parts, self._select_list, SHOWN_ROWS + 1)
        self._before = rows[:SHOWN_ROWS]
        self._selected = len(rows)
        self.has_all_rows = is_repeatable and len(rows) <= SHOWN_ROWS
        if not keys and len(rows) > SHOWN_ROWS:
            self._selected = reads.count_selected(parts)
        if parts.verb == "delete":
            self._check_keys_find_them()

    def _check_keys_find_them(self) -> None:
        """Or else their absence afterwards would prove nothing. A whole number always finds its row."""
        values = [value for row in self._before for value in row[self._width :]]
        if not all(isinstance(value, int) for value in values) and len(self._by_key()) < len(self._before):
            raise NotCaptured("Its rows are not found again by their keys.")

    def _key(self, row: Row) -> str:
        return repr(tuple(row[self._width :]))

    def _by_key(self) -> dict[str, Row]:
        """The rows that have the keys of those that were read beforehand, as they are now."""
        reads, table = self._reads, self._table
        only = "ONLY " if self._parts.table[0].key == "only" else ""
        # Only a locking read has the newest version of a row that the write left as it was.
        must_lock = reads.can_lock and self._parts.verb == "update"
        name = reads.name_for_keys(table) if must_lock else reads.name(table)
        query = f"SELECT {self._select_list} FROM {only}{name}"
        keys = [row[self._width :] for row in self._before]
        rows = reads.matching(query, table.primary_key, keys, 2 * len(keys), lock=must_lock)
        found = {self._key(row): row for row in rows}
        if len(found) < len(rows) or not found.keys() <= set(map(self._key, self._before)):
            raise NotCaptured("Its rows cannot be told from others by their keys.")
        return found

    def pairs(self, affected: int) -> list[Pair]:
        """Comes after the write. Raises NotCaptured."""
        has_key = bool(self._table.primary_key)
        found = self._by_key() if has_key else {}
        pairs: list[Pair] = []
        for before in self._before:
            after = found.get(self._key(before))
            pairs.append((before[: self._width], after[: self._width] if after else None))
        expected = min(affected, SHOWN_ROWS + 1) if has_key else affected
        if self._selected != expected or not all(map(self._is_proved, pairs)):
            raise NotCaptured("The rows that it changed are not provably the ones that were read just before it.")
        return pairs

    def _is_proved(self, pair: Pair) -> bool:
        """A row that is as it was may have been set to its own values, or not have been selected at all."""
        before, after = pair
        if self._parts.verb == "delete":
            return after is None
        return after is not None and (self._is_repeatable or repr(before) != repr(after))
