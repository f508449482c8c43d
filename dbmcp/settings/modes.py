"""The three access modes, ordered by what they allow."""

from enum import IntEnum


class Mode(IntEnum):
    """How much a caller may do. A higher mode allows all that a lower one does."""

    READONLY = 1
    READWRITE = 2
    FULL = 3

    def __str__(self) -> str:
        return self.name.lower()


MODES = {str(mode): mode for mode in Mode}
