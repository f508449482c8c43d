"""Finds the rows that are totals of other rows, and would double each sum.

A label or a blank makes a row a candidate, and its numbers decide: a company may be called Total.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from enum import Enum, auto
from functools import cache, partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow
from pyarrow import compute

from .cells import is_amount, is_value, names_quantity
from .groups import Group, GroupFinder

_WORDS = (
    "(?:grand |sub[- ]?|sous[- ])?tota(?:ls?|ux|le|li|al|lt|is|les)|(?:eind|sub)totaal|sum|summ[ae]|suma|soma|somme"
    "|(?:zwischen|end|gesamt)summe|(?:ins)?gesamt|(?:gesamt|teil)?ergebnis|razem|ogółem|celkem|összesen|yhteensä"
    "|i alt|(?:genel )?toplam|итого?|всего|разом|σύνολο|المجموع|الإجمالي|jumlah|tổng cộng"
    '|סה["״]כ'
)
_SIGNS = "合 ?計|合 ?计|小計|小计|総計|總計|总计|集計|汇总|합 ?계|총계|소계|รวม|Σ"  # Written with no space around them.
_AROUND = r"[\s*=:.\-]*"
_BARE_LABEL = re.compile(rf"(?i){_AROUND}(?:{_WORDS}|{_SIGNS}|[計计]|total g[eé]n[eé]ral|sum total){_AROUND}")
_NAMED_LABEL = re.compile(rf"(?i).{{0,50}}(?:\b(?:{_WORDS})\b|{_SIGNS}).{{0,50}}")
_CAPITALISED_NAME = re.compile(rf"(?i:{_WORDS})[ -]+(?P<name>[A-Z][^\W\d_]+(?:[ -]\w+)*)")  # Total Energies
_SUMMED_THINGS = re.compile(
    r"(?i)\b(?:all|assets|budget|charges|count|credits?|debits?|due|exp[a-z]+|for|g[eé]n[eé]ral|ht|income|items|"
    r"liabilities|of|orders|overall|payable|payments|profit|result|spen[dt]|ttc|units|value|year|ytd)\b"
)
_ALL = "(?i:all|overall|combined)(?: [a-z]+)?"  # Also a category's name, unlike Total.
_VAGUE_LABEL = re.compile(_ALL)
_STATISTICS = "average|avg|mean|median|count|m(?:in|ax)(?:imum)?|mittelwert|durchschnitt|moyenne|promedio|平均"
_STATISTIC = re.compile(f"(?i){_AROUND}(?:{_STATISTICS}){_AROUND}")
_HAS_LABEL = f"(?i){_WORDS}|{_SIGNS}|[計计]|^ *{_ALL} *$"
_PLACEHOLDERS = " \t\u00a0-\u2013\u2014"  # A cell with nothing else has no label.
_COMMA_IS_MARK = re.compile(r",(?:[0-9]{1,2}|[0-9]{4,})\b|\.[0-9]{3}[.,]|\b0,")
_POINT_IS_MARK = re.compile(r"\.(?:[0-9]{1,2}|[0-9]{4,})\b|,[0-9]{3}[.,]|\b0\.")
_DURATION = re.compile("([0-9]{1,9}):([0-5][0-9])(?::([0-5][0-9]))?")
_UNIT = re.compile(
    r"\[[^\]]{1,12}\]|\([^)0-9]{1,12}\)|(?:in )?(?:[$€£¥%]|USD|EUR|GBP|CHF|°[CF]|pcs|min|h|[mk]?(?:[gmslVW]|Wh|Pa))"
)
_NOTE = re.compile(r"[*#(©`].+|.+:.+|\S+\s+\S+\s+.+", re.DOTALL)
_ROW_COUNT = re.compile(r"\([0-9]+ rows?(?: affected)?\)")  # As psql and sqlcmd print it.
_SAMPLE_ROWS = 50
_LAST_ROWS = 6  # Notes and averages may follow the totals.
_PATIENCE = 50  # After so many more misses than totals, such rows are the table's ordinary ones.
_TELLING_DIGITS = 5  # A sum that is met in so many is no chance.
_MOST_LEVELS = 8
_ROUNDING = 0.002  # The most by which rounded rows may miss their total, as a share of it.

_Texts = Sequence[str | None]


class _Sign(Enum):
    """What makes a row a candidate."""

    DECLARED = auto()
    BARE = auto()  # Total
    NAMED = auto()  # North total
    VAGUE = auto()  # All regions
    BLANK = auto()  # No label, below rows that have one.


class _Match(NamedTuple):
    sign: _Sign
    rows: int  # How many it sums.
    is_of_all: bool


class Totals(NamedTuple):
    """Rows are given by their places."""

    places: set[int]
    only_labelled: Sequence[int] = ()  # They have the label of a total, and do not add up.
    groups: Sequence[Group] = ()  # Their heads are among the places.
    may_be_data: int | None = None  # One of the places, which may add up by chance.
    is_exceeded: int | None = None  # A total of which the other rows are a multiple.


class _Block(NamedTuple):
    """Some rows in a run, with a sum for each column of numbers."""

    rows: int
    sums: Sequence[float]

    def plus(self, other: "_Block") -> "_Block":
        return _Block(self.rows + other.rows, [a + b for a, b in zip(self.sums, other.sums, strict=True)])


def is_total_label(text: str) -> bool:
    return bool(_BARE_LABEL.fullmatch(text) or _NAMED_LABEL.fullmatch(text))


def is_summary_label(text: str) -> bool:
    return is_total_label(text) or any(map(_STATISTIC.fullmatch, text.split()))


def may_have_totals(rows: Sequence[_Texts]) -> bool:
    """From a table's first and last rows, whether all of it must be looked at."""
    if len(rows) < 2:
        return False
    if _is_units_row(rows[0], rows[1]) or _is_lone_text(rows[-1]):
        return True
    if _sign_of(rows[0], rows[1]) in (_Sign.BARE, _Sign.NAMED):
        return True
    return any(_may_be_total(cells, above) for above, cells in pairwise(rows[-_LAST_ROWS - 1 :]))


def _may_be_total(cells: _Texts, above: _Texts) -> bool:
    """Many a row lacks only its text, but a long table's totals have more digits than its rows."""
    sign = _sign_of(cells, above)
    pairs = [(cell, upper or "") for cell, upper in zip(cells, above, strict=True) if cell]
    if sign is _Sign.VAGUE:
        return any(len(cell) > len(upper) + 2 for cell, upper in pairs if _is_summable(cell))
    if sign is _Sign.BLANK and _filled(cells[0]):
        return all(len(cell) > len(upper) for cell, upper in pairs)
    return sign is not None


def find_totals(table: Any, declared: Collection[int], names: Sequence[str], *, has_decimal_commas: bool) -> Totals:
    """In an Arrow table of text, whose columns have these names."""
    if table.num_rows < 2:
        return Totals(set(declared))
    search = _Search(table, declared, has_decimal_commas)
    totals = search.run()
    may_be_data = search.chance_total(totals, names)
    exceeded = search.exceeded_total()
    groups = exceeded.groups() if exceeded else []
    if exceeded and groups:
        totals = {exceeded.place, *declared, *(group.head for group in groups)}
    if not totals and {_Sign.BARE, _Sign.NAMED} & set(search.missed.values()):  # Each may stand above its rows.
        totals = _totals_above_their_rows(table, has_decimal_commas)
    if exceeded and exceeded.is_telling and not totals:
        return Totals(totals, is_exceeded=exceeded.place)
    totals |= _footers(table, totals)
    labelled = [place for place, sign in search.missed.items() if sign is _Sign.BARE and place not in totals]
    is_at_end = any(place >= table.num_rows - _LAST_ROWS for place in labelled)
    return Totals(totals, labelled if totals or is_at_end else [], groups, may_be_data)


class _Exceeded(NamedTuple):
    """A last total whose rows add up to a multiple of it, as each is counted once for each level of groups."""

    place: int
    levels: int
    columns: Sequence[Sequence[float]]  # Above it.
    labels: range

    @property
    def is_telling(self) -> bool:
        return self.place > 2 * self.levels

    def groups(self) -> list[Group]:
        for may_be_rounded in (False, True):
            finder = GroupFinder(self.columns, self.labels, partial(_is_sum, may_be_rounded=may_be_rounded))
            if groups := finder.groups(self.levels):
                return groups
        return []


def _totals_above_their_rows(table: Any, has_decimal_commas: bool) -> set[int]:
    last = table.num_rows - 1
    turned = table.take(pyarrow.array(range(last, -1, -1)))
    return {last - place for place in _Search(turned, (), has_decimal_commas).run(needs_label=True)}


class _Search:
    """Goes down the table. The rows that a total sums become one block, which a later total may sum in turn."""

    def __init__(self, table: Any, declared: Collection[int], has_decimal_commas: bool) -> None:
        self._table, self._declared = table, declared
        self._has_decimal_commas = has_decimal_commas
        self._samples = [_first_texts(column) for column in table.columns]
        self._summed = [place for place, texts in enumerate(self._samples) if _are_mostly(_is_summable, texts)]
        self._values = cache(self._read_values)
        self._blocks: list[_Block] = []
        self._next_row = 0  # The first that is in no block.
        self._matches: dict[int, _Match] = {}
        self.missed: dict[int, _Sign | None] = {}

    def run(self, *, needs_label: bool = False) -> set[int]:
        for place in self._candidates():
            is_hopeless = len(self.missed) > len(self._matches) + _PATIENCE
            if is_hopeless and not self._is_at_end(place) and place not in self._declared:
                continue
            cells = _row(self._table, place)
            sign = _Sign.DECLARED if place in self._declared else _sign_of(cells, self._data_above(place))
            if sign is None or (needs_label and sign is _Sign.BLANK):
                self.missed[place] = None
            elif match := self._match(place, cells, sign):
                self._matches[place] = match
            else:
                self.missed[place] = sign
        return self._confirmed()

    def chance_total(self, totals: Collection[int], names: Sequence[str]) -> int | None:
        """The only total, if all that speaks for it is one round number, and its label could be a firm's."""
        if len(totals) != 1 or self._matches[place := min(totals)].sign is not _Sign.NAMED:
            return None
        cells = _row(self._table, place)
        name = next((found["name"] for cell in cells if (found := _CAPITALISED_NAME.fullmatch(_filled(cell)))), "")
        is_in_header = any(name.lower().removesuffix("s") in each.lower() for each in names)
        if not name or is_in_header or names_quantity(name) or _SUMMED_THINGS.search(name):
            return None
        above = self._data_above(place)
        if any(_filled(upper) and not _filled(cell) for cell, upper in zip(cells, above, strict=True)):
            return None
        digits = 0
        for values in map(self._values, self._summed):
            if math.isclose(values[place], math.fsum(values[:place]), rel_tol=1e-11):
                digits += len(f"{abs(values[place]):.6f}".replace(".", "").strip("0"))
        return place if digits < _TELLING_DIGITS else None

    def exceeded_total(self) -> _Exceeded | None:
        at_end = range(max(self._table.num_rows - _LAST_ROWS, 1), self._table.num_rows)
        place = next((each for each in reversed(at_end) if not _is_lone_text(_row(self._table, each))), 0)
        match = self._matches.get(place)
        sign = match.sign if match else self.missed.get(place)
        if sign is not _Sign.BARE or (match and match.is_of_all):
            return None
        summed = [column for column in self._summed if self._values(column)[place]]
        by_levels: dict[int, list[Sequence[float]]] = {}
        for values in map(self._values, summed):
            total = math.fsum(values[:place])
            levels = round(total / values[place])
            if 2 <= levels <= _MOST_LEVELS and _is_sum(levels * values[place], total, place, may_be_rounded=True):
                by_levels.setdefault(levels, []).append(values[:place])
        for levels, columns in by_levels.items():
            if 2 * len(columns) >= len(summed):  # The others may hold averages.
                return _Exceeded(place, levels, columns, range(summed[0]))
        return None

    def _confirmed(self) -> set[int]:
        """The places of the matches that are no accident."""
        regular = self._regular_signs()
        return {place for place, match in self._matches.items() if match.sign in regular or self._is_grand(place)}

    def _candidates(self) -> list[int]:
        """At least all the rows that have a sign."""
        filled = [column for column, texts in zip(self._table.columns, self._samples, strict=True) if texts]
        if not filled:
            return sorted(self._declared)
        marks = [compute.match_substring_regex(column, _HAS_LABEL).fill_null(False) for column in filled]
        marks.append(_are_blank(filled[0]))
        labels = [column for place, column in enumerate(self._table.columns) if place not in self._summed]
        if labels:
            marks.append(reduce(compute.and_, map(_are_blank, labels)))
        places = compute.indices_nonzero(reduce(compute.or_, marks)).to_pylist()
        return sorted({*places, *self._declared})

    def _is_at_end(self, place: int) -> bool:
        return bool(place >= self._table.num_rows - _LAST_ROWS)

    def _data_above(self, place: int) -> _Texts:
        place -= 1
        while place in self._matches:
            place -= 1
        return _row(self._table, max(place, 0))

    def _match(self, place: int, cells: _Texts, sign: _Sign) -> _Match | None:
        """Tries the rows since the last candidate, and then each block before them as well."""
        if place > self._next_row:
            sums = [math.fsum(self._values(column)[self._next_row : place]) for column in self._summed]
            self._blocks.append(_Block(place - self._next_row, sums))
            self._next_row = place
        block = None
        for start in reversed(range(len(self._blocks))):
            block = block.plus(self._blocks[start]) if block else self._blocks[start]
            if self._adds_up(place, cells, sign, block):
                self._blocks[start:] = [block]
                self._next_row = place + 1
                return _Match(sign, block.rows, is_of_all=start == 0)
        if sign is not _Sign.DECLARED:
            return None
        self._next_row = place + 1
        return _Match(sign, 0, is_of_all=False)

    def _adds_up(self, place: int, cells: _Texts, sign: _Sign, block: _Block) -> bool:
        """A total's row may also hold an average or a year, so not all its numbers need be sums."""
        matches = []
        for column, expected in zip(self._summed, block.sums, strict=True):
            if value := self._values(column)[place]:
                matches.append(_is_sum(value, expected, block.rows, may_be_rounded=sign is not _Sign.BLANK))
        if not any(matches):
            return False
        if sign is _Sign.BLANK and _filled(cells[0]):  # As in 1, 2, 3 with the last name missing.
            return all(matches) and block.rows > 2
        if block.rows == 1:
            return all(matches)
        return sign is _Sign.BARE or 2 * sum(matches) >= len(matches)

    def _regular_signs(self) -> set[_Sign]:
        """Those whose rows add up too often for chance."""
        found = Counter(match.sign for match in self._matches.values())
        missed = Counter(self.missed.values())
        regular = {_Sign.DECLARED}
        if found[_Sign.BARE] >= missed[_Sign.BARE]:
            regular.add(_Sign.BARE)
        if found.total() > 1 and any(match.rows > 1 for match in self._matches.values()):
            regular.update(sign for sign in found if found[sign] > missed[sign])
        return regular - {_Sign.VAGUE}

    def _is_grand(self, place: int) -> bool:
        """Whether it sums all the rows above it, and no row of data follows."""
        sign, rows, is_of_all = self._matches[place]
        if not is_of_all or not self._is_at_end(place) or (sign in (_Sign.BLANK, _Sign.VAGUE) and rows < 2):
            return False
        below = (_row(self._table, each) for each in range(place + 1, self._table.num_rows))
        return all(_is_lone_text(cells) or _has_label(cells, _STATISTIC, _BARE_LABEL) for cells in below)

    def _read_values(self, place: int) -> Sequence[float]:
        """Near enough to compare sums. What is no number counts as 0."""
        if _are_mostly(_DURATION.fullmatch, self._samples[place]):
            return [_seconds(text or "") for text in self._table.column(place).to_pylist()]
        sample = " ".join(self._samples[place])
        has_comma = bool(_COMMA_IS_MARK.search(sample))
        if not has_comma and not _POINT_IS_MARK.search(sample):
            has_comma = self._has_decimal_commas
        texts = self._table.column(place).combine_chunks()
        is_negative = compute.match_substring_regex(texts, "^[^0-9]*[-\u2212(]|-$")
        digits = compute.replace_substring_regex(texts, "[^0-9,]" if has_comma else "[^0-9.]", "")
        digits = compute.replace_substring(digits, ",", ".")
        is_number = compute.match_substring_regex(digits, r"^[0-9]{0,30}\.?[0-9]+$")
        values = compute.if_else(is_number, digits, None).cast(pyarrow.float64())
        values = compute.if_else(is_negative, compute.negate(values), values).fill_null(0.0)
        return memoryview(values.buffers()[1]).cast("B")[: 8 * len(values)].cast("d")


def _first_texts(column: Any) -> list[str]:
    texts: list[str] = column.filter(compute.not_equal(column, "")).slice(0, _SAMPLE_ROWS).to_pylist()
    return texts


def _filled(cell: str | None) -> str:
    """Its text. A dash stands for none."""
    return cell.strip() if cell and cell.strip(_PLACEHOLDERS) else ""


def _are_blank(column: Any) -> Any:
    return compute.equal(compute.utf8_trim(column, _PLACEHOLDERS), "").fill_null(True)


def _is_summable(text: str) -> bool:
    return is_amount(text) or bool(_DURATION.fullmatch(text))


def _seconds(text: str) -> float:
    if not (found := _DURATION.fullmatch(text.strip())):
        return 0
    return int(found[1]) * 3600 + int(found[2]) * 60 + int(found[3] or 0)


def _is_sum(value: float, expected: float, rows: int, *, may_be_rounded: bool) -> bool:
    if math.isclose(value, expected, rel_tol=1e-11):
        return True
    places = max(len(f"{number:.6f}".rstrip("0").partition(".")[2]) for number in (value, expected))
    rounding = min(rows * 0.5 * 10**-places, _ROUNDING * abs(value))
    return may_be_rounded and rows > 1 and abs(value - expected) <= rounding


def _sign_of(cells: _Texts, above: _Texts) -> _Sign | None:
    """A total has numbers, and no text but its label and what it shares with the row above."""
    filled = [(place, text) for place, cell in enumerate(cells) if (text := _filled(cell))]
    texts = [(place, text) for place, text in filled if not _is_summable(text)]
    if len(filled) < 2 and texts:
        return None
    if _has_label(cells, _BARE_LABEL):
        return _Sign.BARE
    new_texts = [text for place, text in texts if cells[place] != above[place]]
    if new_texts:
        return _sign_of_label(new_texts)
    return _Sign.BLANK if _lacks_label(cells, above, has_text=bool(texts)) else None


def _sign_of_label(texts: Sequence[str]) -> _Sign | None:
    labels = [text for text in texts if not _VAGUE_LABEL.fullmatch(text)]
    if not labels:
        return _Sign.VAGUE
    if len(labels) == 1 and _NAMED_LABEL.fullmatch(labels[0]):
        return _Sign.NAMED
    return None


def _lacks_label(cells: _Texts, above: _Texts, *, has_text: bool) -> bool:
    """Whether the row is blank where the one above starts, or has no text though that one has."""
    first = next((place for place, cell in enumerate(above) if _filled(cell)), 0)
    if not _filled(cells[first]):
        return True
    has_labels_above = any(text and not _is_summable(text) for text in map(_filled, above))
    return has_labels_above and not has_text


def _footers(table: Any, totals: Collection[int]) -> set[int]:
    """Labelled rows at the end that cannot be data, or that give an average below a total."""
    start = max(table.num_rows - _LAST_ROWS, 1)
    footers = set()
    for place in reversed(range(start, table.num_rows)):
        cells = _row(table, place)
        if _has_label(cells, _STATISTIC):
            is_below_total = any(start <= total < place for total in totals)  # Above one, Max is a name.
            is_footer = is_below_total or _is_unlike_data(table, place)
        else:
            is_footer = _has_label(cells, _BARE_LABEL) and _is_unlike_data(table, place)
        if is_footer:
            footers.add(place)
        elif place not in totals and not _is_lone_text(cells):
            break
    return footers


def _is_unlike_data(table: Any, place: int) -> bool:
    """Whether its first text stands in a column of numbers or dates."""
    for column in table.columns:
        text = column[place].as_py()
        if text and not is_value(text.strip()):
            above = _first_texts(column.slice(0, min(place, _SAMPLE_ROWS)))
            return _are_mostly(is_value, above)
    return False


def find_notes(table: Any, numbers: Sequence[int], totals: Collection[int]) -> set[int]:
    """The places of a row of units above the data, and of text below it. `numbers` has each row's number."""
    notes = set()
    if table.num_rows > 1 and _is_units_row(_row(table, 0), _row(table, 1)):
        notes.add(0)
    first = table.num_rows
    while first > max(table.num_rows - _LAST_ROWS, 1) and _is_lone_text(_row(table, first - 1)):
        first -= 1
    for place in range(first, table.num_rows):
        if _starts_notes(table, place, numbers, totals):
            notes.update(range(place, table.num_rows))
            break
    return notes.difference(totals)


def _starts_notes(table: Any, place: int, numbers: Sequence[int], totals: Collection[int]) -> bool:
    text = "".join(filter(None, _row(table, place))).strip()
    is_set_apart = numbers[place] > numbers[place - 1] + 1
    is_unlike_data = is_set_apart or _is_unlike_data(table, place)
    if place - 1 in totals:
        return " " in text or bool(_NOTE.fullmatch(text))
    if _ROW_COUNT.fullmatch(text):
        return True
    return is_unlike_data and bool(_NOTE.fullmatch(text))


def _is_units_row(cells: _Texts, below: _Texts) -> bool:
    filled = {place: text for place, cell in enumerate(cells) if (text := (cell or "").strip(" -"))}
    if not all(map(_UNIT.fullmatch, filled.values())):
        return False
    return any(is_amount((below[place] or "").strip()) for place in filled)


def _is_lone_text(cells: _Texts) -> bool:
    filled = [cell for cell in cells if cell and cell.strip()]
    return (
        len(cells) > 1 and len(filled) == 1 and not is_value(filled[0].strip()) and not _DURATION.fullmatch(filled[0])
    )


def _has_label(cells: _Texts, *labels: re.Pattern[str]) -> bool:
    return any(label.fullmatch(cell) for cell in cells if cell for label in labels)


def _are_mostly(is_so: Callable[[str], object], texts: Sequence[str]) -> bool:
    return bool(texts) and 2 * sum(1 for text in texts if is_so(text.strip())) >= len(texts)


def _row(table: Any, place: int) -> _Texts:
    return [column[place].as_py() for column in table.columns]
