"""Decides a column's type from its cells. DuckDB's own detection would round long numbers and guess at dates."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from .choices import Choices
from .dates import DURATION, date_readings
from .numbers import POINT, is_number, number_reading, styles_for
from .reading import CELL, TEXT, Reading
from .units import is_missing, unless_missing, wrapping_of

_LONGEST_AMOUNT = 60
_BOOLEAN = Reading("BOOLEAN", "(?i:true|false)", f"TRY_CAST(trim({CELL}) AS BOOLEAN)")
_CODE = re.compile(r"[0-9]+|\+[0-9 ]+")
_WITH_ZEROS = re.compile("0[0-9]+")
_DECIMAL = re.compile("-?[0-9]+[.,][0-9]+")
_LIKE_DATE = re.compile(r"([0-9]{1,4}([-/. ])([0-9]{1,2}|[A-Za-z]{3,9})\2|[A-Za-z]{3,9} [0-9]{1,2},? )[0-9]{1,4}\b.*")
_DOTTED_DATE = re.compile(r"[0-9]{1,2}\.[0-9]{1,2}\.(19|20)[0-9]{2}\b")
_SHORT_YEAR = re.compile(r"[0-9]{1,2}([-/. ])([0-9]{1,2}|[A-Za-z]{3,9})\1[0-9]{2}( .*)?")
_LIKE_NUMBER = re.compile(r"[-+\u2212]?[0-9.,'\s]*[0-9]([eE][-+]?[0-9]+)?")
_LIKE_AMOUNT = re.compile(r"[-+(]?([$€£¥₹]|[A-Z]{3}\s)?\s?-?[0-9][0-9.,'\s]*([$€£¥₹%]|\s[A-Z]{3})?[-)]?")
_LIKE_CLOCK = re.compile("-?[0-9]+:[0-5][0-9]")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|#")
_CODE_WORDS = frozenset(
    "# account barcode chapter clause code ean iban icd id isbn key no nr number paragraph phone plz postcode ref "
    "release rev revision section sku tel ver version wbs zip".split()
)
_NAMES_QUANTITY = re.compile(
    r"(?i)amount|price|cost|total|revenue|sales|salary|balance|weight|quantity|betrag|preis|prix|montant|importe"
    r"|(?<![a-z])(qty|fee|tax|vat|net|gross|sum|rate|paid|hours|usd|eur|gbp)(?![a-z])"
)
# Why a column stays text, by the first pattern that half of its values fit.
_MIXTURES = (
    (_SHORT_YEAR, "Dates with two-digit years are ambiguous in order and century. strptime converts them."),
    (_LIKE_DATE, "Not all values are valid dates in one spelling and order. try_strptime converts those that are."),
    (_LIKE_NUMBER, "Not all values are numbers in one spelling that one type holds. TRY_CAST converts plain ones."),
    (_LIKE_CLOCK, "They may be hours and minutes, as a CAST to INTERVAL takes them, or minutes and seconds."),
    (_LIKE_AMOUNT, "The numbers differ in their currency, unit or spelling."),
)


def is_value(text: str) -> bool:
    """Whether a cell is a number or a date, and so is unlikely to be a column's name."""
    return bool(_LIKE_NUMBER.fullmatch(text) or _LIKE_DATE.fullmatch(text) or _LIKE_AMOUNT.fullmatch(text))


def is_amount(text: str) -> bool:
    """Whether a cell is a number of some kind, and so may be summed."""
    return is_value(text) and not _LIKE_DATE.fullmatch(text)


def names_code(name: str) -> bool:
    """Whether a column's name says that its digits are no quantity, as order_no and ZipCode do."""
    words = _WORD.findall(name)
    return bool(words) and words[-1].lower() in _CODE_WORDS


def names_quantity(name: str) -> bool:
    return bool(_NAMES_QUANTITY.search(name)) and not names_code(name)


@dataclass(frozen=True)
class Cells:
    """Some of a column's cells, and what the file around them says of their meaning."""

    texts: frozenset[str]
    choices: Choices = field(default_factory=Choices)
    has_types: bool = False  # The format tells numbers from text, and writes them with a decimal point.
    is_all_text: bool = False  # It does, and this column has no number or boolean.
    has_typed_numerals: bool = False  # It does, and this column has text among its numbers.
    has_durations: bool = False  # It marks some cells as lengths of time.
    commas_nearby: bool = False  # The file may come from where 1.234 means a thousand.
    is_padded: bool = False  # Some had spaces around them, which `texts` leaves out.
    has_misfit: bool = False  # One of the texts looks right and does not convert, such as 30 February.
    has_doubtful_mark: bool = False  # A 1.500 among true numbers was typed as text, and may mean either.
    has_twins: bool = False  # As 3.1 and 3.10, which would become one number.

    def with_texts(self, texts: Iterable[str | None]) -> "Cells":
        written = {text for text in texts if text}
        bare = {text.strip(" ") for text in written}
        return replace(self, texts=self.texts | (bare - {""}), is_padded=self.is_padded or bare != written)

    @cached_property
    def present(self) -> frozenset[str]:
        """The texts but for n/a and its like."""
        return frozenset(text for text in self.texts if not is_missing(text))

    @cached_property
    def candidates(self) -> list[Reading]:
        """The readings that fit. With none or with two, the column stays text."""
        if self.has_misfit or self.has_doubtful_mark or self.has_twins or not self.present:
            return []
        readings = self._readings()
        if self.present == self.texts:
            return readings
        return [each._replace(cleaning=each.cleaned(unless_missing(CELL))) for each in readings]

    def _readings(self) -> list[Reading]:
        texts = self.present
        if self.has_durations and all(re.fullmatch(DURATION.pattern, text) for text in texts):
            return [DURATION]
        if self.is_all_text:
            return date_readings(texts, self.choices.date_order)
        if all(text.lower() in ("true", "false") for text in texts):
            return [_BOOLEAN]
        return self._numbers(texts) or date_readings(texts, self.choices.date_order) or self._amounts()

    def _numbers(self, texts: Collection[str]) -> list[Reading]:
        mark = "." if self.has_types else self.choices.decimal_mark
        styles = styles_for(texts, mark, commas_nearby=self.commas_nearby)
        if self.has_types and styles != [POINT]:
            return []
        return list(filter(None, (number_reading(texts, each, prefers_double=self.has_types) for each in styles)))

    def _amounts(self) -> list[Reading]:
        if self.has_types or not all(len(text) < _LONGEST_AMOUNT for text in self.present):
            return []
        if not (wrapping := wrapping_of(self.present)):
            return []
        readings = self._numbers({wrapping.bare(text) for text in self.present})
        if len(readings) > 1 and wrapping.unit in ("$", "£") and not self.commas_nearby:
            readings = [each for each in readings if each.assumes == ("decimalMark", ".")]
        return list(filter(None, map(wrapping.around, readings)))

    @property
    def reading(self) -> Reading:
        return self.candidates[0] if len(self.candidates) == 1 else TEXT

    @property
    def has_missing_words(self) -> bool:
        """Whether some cells that are not empty are read as NULL."""
        return self.reading is not TEXT and self.present != self.texts

    @property
    def suggests_decimal_comma(self) -> bool:
        """Where dates are written 31.01.2024, a point mostly separates thousands."""
        has_dotted_dates = bool(self.present) and all(map(_DOTTED_DATE.match, self.present))
        return has_dotted_dates or self.reading.assumes == ("decimalMark", ",")

    @cached_property
    def doubt(self) -> str:
        """Why a column that looks like numbers or dates is text. It quotes no cell, as the column may be masked."""
        if len(self.candidates) == 1 or not self.present:
            return ""
        option = self.choices.option
        if self.candidates and self.candidates[0].type in ("DATE", "TIMESTAMP"):
            return (
                "The date order is ambiguous, as day and month could be either way round. Use strptime, or add "
                f"{option('date_order', 'dmy')} or {option('date_order', 'mdy')} to the path."
            )
        if self.candidates or self.has_doubtful_mark:
            return (
                "The decimal mark is ambiguous, as the mark before three digits could also separate thousands. Add "
                f"{option('decimal_mark', 'point')} or {option('decimal_mark', 'comma')} to the path."
            )
        if self.has_twins:
            return "As numbers, values that differ in their last zeros would be equal. CAST them if they are."
        return self._mixture()

    def _mixture(self) -> str:
        texts = self.present
        if self.is_all_text and all(map(is_number, texts)):
            return "The file stores these numbers as text."
        has_zeros = any(map(_WITH_ZEROS.fullmatch, texts)) and not any(map(_DECIMAL.fullmatch, texts))
        if has_zeros or all(map(_CODE.fullmatch, texts)):
            return ""
        for pattern, reason in _MIXTURES:
            matching = sum(1 for text in texts if pattern.fullmatch(text))
            if 2 * matching >= len(texts):
                return reason
        return ""
