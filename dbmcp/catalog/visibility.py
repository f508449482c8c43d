"""Which tables are hidden and which columns are masked. Globs match in any letter case."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from dbmcp.catalog.model import Table, TableKey
from dbmcp.settings.mask_forms import Form, agreed, split_entry


class Follower(NamedTuple):
    """Why a table or a view that no entry names is hidden with a denied table."""

    reason: str  # For the operator, as it names hidden tables.
    follows: TableKey | None = None


class Closure(NamedTuple):
    """The error for a table that is closed because an entry of the policy has missed it."""

    message: str
    hint: str


@dataclass(frozen=True)
class Visibility:
    allow: Sequence[Sequence[str]] = ()  # A table must match every one of the lists.
    deny: Sequence[str] = ()
    mask: Sequence[str] = ()  # Without their forms.
    vouched: Sequence[str] = ()  # The routines into which the policy does not look.
    forms: Mapping[str, Form] = field(default_factory=dict)  # Of the masks that show more than asterisks.
    # What the entries come to in one snapshot of a database.
    closed: Mapping[TableKey, Closure] = field(default_factory=dict)
    followers: Mapping[TableKey, Follower] = field(default_factory=dict)
    routines: Collection[str] = ()  # Their lower-case names, which `allow` may hold too.

    @property
    def active(self) -> bool:
        return bool(self.allow or self.deny or self.mask)

    @property
    def has_pseudonyms(self) -> bool:
        return Form.PSEUDONYM in self.forms.values()

    def with_masks(self, entries: Sequence[str]) -> "Visibility":
        """With the entries of `--mask`, as they are written."""
        forms: dict[str, Form] = {}
        for name, form in map(split_entry, entries):
            forms[name] = agreed([form, forms.get(name, form)])
        shaped = {name: form for name, form in forms.items() if form is not Form.PLAIN}
        return replace(self, mask=list(forms), forms=shaped)

    @property
    def has_denials(self) -> bool:
        return bool(self.deny or self.closed)

    def hides(self, family: Sequence[Table]) -> bool:
        """`family` is a table and those whose rows it stores, so that a partition follows its parent."""
        if self.is_published_collection(family[0]):
            family = family[:1]
        if self.denies(family) or family[0].key in self.followers:
            return True
        return not all(names_any(globs, family) for globs in self.allow)

    def denies(self, family: Sequence[Table]) -> bool:
        """Whether the table's rows are secret, and not just outside the lists of what is allowed."""
        return names_any(self.deny, family) or any(member.key in self.closed for member in family)

    def denies_among(self, words: Collection[str]) -> bool:
        """Whether one of a text's words may be the name of a denied table."""
        return any(_matches(glob.rpartition(".")[2], word) for glob in self.deny for word in words)

    def publishes(self, view: Table) -> bool:
        """Whether the view or the routine is allowed by its exact name, and so may read hidden tables."""
        return names_any([glob for globs in self.allow for glob in globs if is_exact(glob)], [view])

    def is_published_collection(self, table: Table) -> bool:
        """The parent of a view of documents is the collection that it reads."""
        return table.type == "collection" and self.publishes(table)

    def closure(self, key: TableKey | None) -> Closure | None:
        """The error for a table that is closed, or is hidden with one that is."""
        while key and key in self.followers:
            key = self.followers[key].follows
        return self.closed.get(key) if key else None

    def masked(self, family: Sequence[Table], columns: Sequence[str] | None = None) -> frozenset[str]:
        """Those of the table's columns, or of `columns`, that a mask names."""
        columns = [column.name for column in family[0].columns] if columns is None else columns
        return frozenset(name for entry in self.mask for name in _masked_by(entry, family, columns))

    def named_form(self, family: Sequence[Table], column: str) -> Form | None:
        """The form that the masks which name the column give it; None if none does."""
        forms = [self.forms.get(entry, Form.PLAIN) for entry in self.mask if _masked_by(entry, family, [column])]
        return agreed(forms) if forms else None

    def masked_paths(self, database: str, collection: str) -> dict[str, Form]:
        """The globs of a collection's masked fields, with their forms. Its name and a field's path can hold dots."""
        paths: dict[str, Form] = {}
        for entry in self.mask:
            form = self.forms.get(entry, Form.PLAIN)
            for path in paths_of(entry, Table(database, collection)):
                paths[path] = agreed([form, paths.get(path, form)])
        return paths

    def masks_somewhere(self, column: str) -> bool:
        return any(_matches(entry.rpartition(".")[2], column) for entry in self.mask)

    def masks_among(self, names: Collection[str], columns: Collection[str] | None = None) -> bool:
        """Whether the names of a text may be those of a mask's table and, unless `columns` are given, of its column."""
        for entry in self.mask:
            table, column = entry.split(".")[-2:]
            has_table = any(_matches(table, name) for name in names)
            if has_table and any(_matches(column, name) for name in (names if columns is None else columns)):
                return True
        return False

    def unmatched(self, tables: Sequence[Table]) -> list[str]:
        allowed = [glob for globs in self.allow for glob in globs]
        globs = [*(glob for glob in allowed if glob.rpartition(".")[2].lower() not in self.routines), *self.deny]
        return [glob for glob in globs if not names_any([glob], tables)] + [
            entry for entry in self.mask if not any(masks_something(entry, table) for table in tables)
        ]


def is_exact(entry: str) -> bool:
    """Whether it has no wildcard."""
    return not re.search(r"[*?\[]", entry)


def names_any(globs: Iterable[str], tables: Sequence[Table]) -> bool:
    return any(
        _matches(glob, table.name) or _matches(glob, f"{table.schema}.{table.name}" if "." in glob else table.name)
        for glob in globs
        for table in tables
    )


def masks_something(entry: str, table: Table) -> bool:
    """A collection declares no fields, so its name alone can be checked."""
    if table.type == "collection":
        return bool(paths_of(entry, table))
    return bool(_masked_by(entry, [table], [column.name for column in table.columns]))


def paths_of(entry: str, collection: Table) -> list[str]:
    parts = entry.replace('"', "").replace("`", "").split(".")
    return [".".join(parts[cut:]) for cut in range(1, len(parts)) if names_any([".".join(parts[:cut])], [collection])]


def _masked_by(entry: str, family: Sequence[Table], columns: Sequence[str]) -> list[str]:
    table, _, column = entry.rpartition(".")
    return [name for name in columns if _matches(column, name)] if names_any([table], family) else []


def _matches(glob: str, name: str) -> bool:
    bare = glob.replace('"', "").replace("`", "").lower()
    return fnmatchcase(name.lower(), bare) or name.lower() == bare
