"""A catalog as one database role sees it."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Details, ForeignKey, ServerInfo, Table, TableKey
from dbmcp.catalog.visibility import Visibility


@dataclass(frozen=True)
class _Grants(Visibility):
    """What a role may not read is hidden and not left out, so that a partition still follows its parent's policy."""

    readable: Collection[TableKey] = ()

    @property
    def active(self) -> bool:
        return True

    def hides(self, family: Sequence[Table]) -> bool:
        return family[0].key not in self.readable or super().hides(family)


class GrantedCatalog(Catalog):
    def __init__(
        self,
        info: ServerInfo,
        tables: list[Table],
        visibility: Visibility,
        spell: Callable[[str], str],
        quote: Callable[[str], str],
        *,
        readable: Mapping[TableKey, Collection[str] | None],
    ) -> None:
        """`readable` has the columns of each table that the role may read, or None for all of them."""
        self._readable = readable
        self._withheld: dict[TableKey, list[str]] = {}
        for table in tables:
            if table.key in readable:
                self._narrow(table)
        super().__init__(info, tables, _Grants(**vars(visibility), readable=readable), spell, quote)

    def _may_read(self, key: TableKey, columns: Sequence[str]) -> bool:
        granted = self._readable.get(key, ())
        return granted is None or all(name in granted for name in columns)

    def _narrow(self, table: Table) -> None:
        if (granted := self._readable[table.key]) is not None:
            self._withheld[table.key] = [column.name for column in table.columns if column.name not in granted]
            table.columns = [column for column in table.columns if column.name in granted]
        if not self._may_read(table.key, table.primary_key):
            table.primary_key = ()
        table.foreign_keys = self._readable_keys(table)
        table.listed |= table.parent is not None and table.parent not in self._readable

    def _readable_keys(self, table: Table) -> list[ForeignKey]:
        return [
            key
            for key in table.foreign_keys
            if self._may_read(table.key, key.columns) and self._may_read(key.target, key.references)
        ]

    def withholds_from(self, text: str, tables: Sequence[Table]) -> bool:
        """A column counts if its table is one of `tables`, or is named as well."""
        keys = {table.key for table in tables} | {key for key in self._withheld if _any_of([key[1]]).search(text)}
        columns = [name for key in keys for name in self._withheld.get(key, ())]
        return super().withholds_from(text, tables) or bool(columns and _any_of(columns).search(text))

    def unlisted(self, names: Iterable[str]) -> Callable[[str], bool]:
        """Tells whether a text has one of these tables' names that the engine did not even list to the role."""
        unknown = [name for name in set(names) if not self.namesakes(name)]
        pattern = _any_of(unknown) if unknown else None
        return lambda text: bool(pattern and pattern.search(text))

    def shown_details(self, table: Table, details: Details) -> Details:
        """Without what names a column that the role may not read."""
        if not (names := self._withheld.get(table.key)):
            return details
        withheld = _any_of(names)

        def is_shown(*texts: str | None) -> bool:
            return not withheld.search(" ".join(filter(None, texts)).replace('""', '"'))

        return replace(
            details,
            defaults={name: text for name, text in details.defaults.items() if is_shown(text)},
            indexes=[index for index in details.indexes if is_shown(*index.columns, index.where)],
            checks=list(filter(is_shown, details.checks)),
            exclusions=list(filter(is_shown, details.exclusions)),
            sort_key=details.sort_key if is_shown(details.sort_key) else None,
            partition_key=details.partition_key if is_shown(details.partition_key) else None,
            definition=None,
        )


def _any_of(names: Sequence[str]) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, names))})(?!\w)", re.IGNORECASE)
