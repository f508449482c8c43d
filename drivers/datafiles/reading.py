"""One way to turn a column's text into values."""

from typing import NamedTuple

CELL = "\0"  # No name in a reading's SQL can hold it.


class Reading(NamedTuple):
    """Its SQL has CELL for the text."""

    type: str
    pattern: str = ""  # What the whole text must match. It means the same to Python and to DuckDB.
    value: str = CELL  # NULL where the text cannot be converted.
    assumes: tuple[str, str] | None = None  # A key of `readAs`, and its value.
    is_exact: str = ""  # A further condition on the text.
    cleaning: str = CELL  # Gives the text that the others see, or NULL for a word that stands for no value.
    unit: str = ""  # What the cleaning takes off.

    @property
    def is_plain(self) -> bool:
        """Whether the text is spelt as DuckDB's CSV reader takes it."""
        is_common = self.type.startswith(("BIGINT", "DECIMAL(18", "DOUBLE", "DATE"))
        return is_common and self.value == f"TRY_CAST({CELL} AS {self.type})" and self.cleaning == CELL

    def cleaned(self, cell: str) -> str:
        return self.cleaning.replace(CELL, cell)

    def converted(self, cell: str) -> str:
        return self.value.replace(CELL, self.cleaned(cell))

    def checked(self, cell: str) -> str:
        """The value, or NULL for any text that the reading would change or cannot convert."""
        pattern = f" *(?:{self.pattern}) *".replace("'", "''")
        condition = f"regexp_full_match({CELL}, '{pattern}')" + (f" AND ({self.is_exact})" if self.is_exact else "")
        # A number that prints as it was written needs no pattern, which would take three times as long.
        is_quick = self.is_plain and self.type.startswith(("BIGINT", "DECIMAL"))
        quick = f"WHEN CAST({self.value} AS VARCHAR) = {CELL} THEN {self.value}" if is_quick else ""
        return f"CASE {quick} WHEN {condition} THEN {self.value} END".replace(CELL, self.cleaned(cell))

    def is_filled(self, cell: str) -> str:
        return f"trim({self.cleaned(cell)}, ' ') <> ''"


TEXT = Reading("VARCHAR")
