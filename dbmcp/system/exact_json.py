"""JSON whose numbers keep the digits that were written, where a float would round them or drop a trailing zero."""

import json
from decimal import Decimal
from typing import Any

_MAX_EXPONENT_DIGITS = 3


class WrittenNumber(float):
    """A float whose `repr` is the text that it was read from, so that a driver can bind that as a decimal."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


class _NumberText(str):
    """The digits of a number that a float would round."""


def as_text_if_long(value: Any) -> Any:
    """A parameter for a driver. As text, a long number loses no digit even on a driver that binds no decimals."""
    if isinstance(value, WrittenNumber) and Decimal(repr(value)) != Decimal(float.__repr__(value)):
        return _NumberText(repr(value))
    return value


def as_written(value: Any) -> Any:
    """A parameter as a Decimal, if it is a number whose digits a float would change. Otherwise it is left as it is."""
    return Decimal(str(value)) if isinstance(value, WrittenNumber | _NumberText) else value


def read_number(text: str) -> float | str:
    """Reads a JSON number with a fraction or an exponent. It is a plain float if that loses nothing."""
    number = float(text)
    if repr(number) == text:
        return number
    exponent = text.lower().partition("e")[2]
    if len(exponent.lstrip("+-0")) > _MAX_EXPONENT_DIGITS:
        return text  # Written out as a decimal, it could fill the memory. The engine converts the text, or rejects it.
    return number if exponent and Decimal(repr(number)) == Decimal(text) else WrittenNumber(text)


loads = json.JSONDecoder(parse_float=read_number).decode


def dumps(value: Any, *, sort_keys: bool = False) -> str:
    """As `json.dumps` with `ensure_ascii=False`, which would write a WrittenNumber as the nearest float."""
    if isinstance(value, WrittenNumber):
        return repr(value)
    if isinstance(value, list):
        return f"[{', '.join([dumps(item, sort_keys=sort_keys) for item in value])}]"
    if isinstance(value, dict):
        keys = sorted(value) if sort_keys else value
        return f"{{{', '.join([f'{dumps(key)}: {dumps(value[key], sort_keys=sort_keys)}' for key in keys])}}}"
    return json.dumps(value, ensure_ascii=False, default=str)
