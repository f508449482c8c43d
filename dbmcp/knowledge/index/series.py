"""Tables that repeat another: a series such as `events_2024_01` to `events_2024_12`, or a copy such as `users_old`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter

from dbmcp.catalog.model import Table
from dbmcp.knowledge.index.words import Vocabulary, stem

# Numbers and dates as they end a name: 7, _20240131, _2024_01, _y2024m01, _2024q1, _p3.
_SUFFIX = re.compile(r"(?i)(?:[_$ .-]+[a-z]?)?\d+(?:(?:[_$ .-]+[a-z]?|[a-z])\d+)*\Z")
_NUMBER = re.compile(r"\d+")
_NAME_OF = attrgetter("name")
_COPY_MARKS = frozenset(map(stem, "archive backup bak bkp copy old staging stg temp test tmp".split()))
_HABIT = 3
_SHARED_COLUMNS = 0.7  # What a copy has in common with its original, of the columns that either has.


def base_name(name: str) -> str:
    """Without its date or number."""
    return (_SUFFIX.sub("", name) if name[-1:].isdigit() else name) or name


def _numbers(text: str) -> list[int]:
    return [int(digits) for digits in _NUMBER.findall(text)]


def in_series(tables: Sequence[Table]) -> list[list[Table]]:
    """Groups the tables of a schema that have the same columns and base name, lowest number first. Most stand alone."""
    groups: dict[object, list[Table]] = defaultdict(list)
    for table in tables:
        base = base_name(table.name)
        key = table if base == table.name else (table.schema, base, frozenset(map(_NAME_OF, table.columns)))
        groups[key].append(table)
    for group in groups.values():
        if len(group) > 1:
            group.sort(key=lambda table: _numbers(table.name))
    return list(groups.values())


def member_for(series: Sequence[Table], question: str) -> Table:
    """The last of the tables whose suffix agrees most with the numbers in the question."""
    asked = _NUMBER.findall(question)
    if len(series) == 1 or not asked:
        return series[-1]
    start = len(base_name(series[0].name))
    # The date 2024-01-31 also names the suffixes 20240131 and 202401.
    written = {"".join(asked[first : first + count]) for first in range(len(asked)) for count in (1, 2, 3)}
    values = set(map(int, asked))

    def agreement(table: Table) -> tuple[bool, int]:
        numbers = _NUMBER.findall(table.name, start)
        digits = "".join(numbers)
        is_in_period = any(digits[:length] in written for length in (4, 6))
        return digits in written, is_in_period + sum(int(number) in values for number in numbers)

    return max(reversed(series), key=agreement)


def copies(tables: Sequence[Table], vocabulary: Vocabulary) -> dict[int, str]:
    """The place of each copy, with the stem of the word that marks it: a usual one, or one that marks several."""
    marks = dict(_variants(tables, vocabulary))
    counts = Counter(marks.values())
    return {place: mark for place, mark in marks.items() if mark in _COPY_MARKS or counts[mark] >= _HABIT}


def _variants(tables: Sequence[Table], vocabulary: Vocabulary) -> Iterator[tuple[int, str]]:
    """The place of each table that is another but for one more word before or after its name, with that word's stem."""
    names = [vocabulary.parts(base_name(table.name)) for table in tables]
    by_name = {(table.schema, name): table for table, name in zip(tables, names, strict=True)}
    for place, (table, name) in enumerate(zip(tables, names, strict=True)):
        for added, rest in ((name[0], name[1:]), (name[-1], name[:-1])) if len(name) > 1 else ():
            if (original := by_name.get((table.schema, rest))) and _is_alike(table, original):
                yield place, stem(added)


def _is_alike(table: Table, other: Table) -> bool:
    own, others = set(map(_NAME_OF, table.columns)), set(map(_NAME_OF, other.columns))
    return len(own & others) > _SHARED_COLUMNS * len(own | others)
