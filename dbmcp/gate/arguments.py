"""A tool's arguments: their schemas, and how they are read from what clients really send."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from dbmcp.errors import InvalidArgument
from dbmcp.system.exact_json import read_number

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "object": (dict,),
    "array": (list,),
}
_MAX_INTEGER = 2**63 - 1


@dataclass(frozen=True)
class Argument:
    """One argument of a tool."""

    name: str
    type: str  # A JSON Schema type.
    description: str = ""
    required: bool = False
    default: Any = None
    choices: Sequence[str] = ()
    minimum: int | None = None
    items: str = ""  # The type of an array's items; without one, they are free in form.
    listed: bool = True
    hint: str = ""  # For a value of another type, in place of the description.
    is_safeguard: bool = False  # A blank value is an error, because taking it for "off" could do harm.

    def schema(self) -> dict[str, Any]:
        """The JSON Schema that tools/list shows, in the subset that every client takes."""
        # Some clients reject a free-form object, or let only {} through. All of them can send its text.
        free_form = self.type == "object" or (self.type == "array" and not self.items)
        schema = {
            "type": "string" if free_form else self.type,
            "items": self.items and {"type": self.items},
            "enum": list(self.choices),
            "description": self.description,
        }
        shown: dict[str, Any] = {key: value for key, value in schema.items() if value}
        if self.default is not None:
            shown["default"] = self.default
        return shown

    def is_blank(self, given: Any) -> bool:
        """Some clients send an empty string, the word null or a zero for an argument that they leave out."""
        is_text = self.type == "string" and not self.choices
        if is_text or self.is_safeguard:
            return False
        if isinstance(given, str) and given.strip() in ("", "null"):
            return True
        zero_means_nothing = self.minimum is not None and self.minimum > 0
        return zero_means_nothing and _as_type(given, self.type) == 0

    def read(self, given: Any) -> Any:
        """The value as the argument's type. Any type may also be given as its JSON text."""
        value = _as_type(given, self.type)
        if value is None:
            message = f"The argument {self.name} must be {_with_article(self.type)}."
            raise InvalidArgument(message, self.hint or self.description)
        if self.items:
            value = [Argument(f"{self.name}[]", self.items).read(item) for item in value]
        if self.choices and (value := value.strip().lower()) not in self.choices:
            raise InvalidArgument(f"The argument {self.name} must be one of: {', '.join(self.choices)}.")
        if self.minimum is not None:
            if value < self.minimum:
                raise InvalidArgument(f"The argument {self.name} must be at least {self.minimum}.")
            value = min(value, _MAX_INTEGER)
        return value


class Texts(Argument):
    """A list of texts, or one. It is declared as a string, which every client can send."""

    def read(self, given: Any) -> Any:
        is_list = not isinstance(given, str) or given.lstrip().startswith("[")
        return Argument(self.name, "array", items="string").read(given) if is_list else [super().read(given)]

    def is_blank(self, given: Any) -> bool:
        return isinstance(given, str) and given.strip() in ("", "null")


SQL = Argument("sql", "string", required=True)
PARAMS = Argument("params", "object", 'JSON for :name placeholders, e.g. {"id":1}')
WITHOUT_UNDO = Argument("without_undo", "boolean", "Run it even if it cannot be undone; ask the person first")
OFFSET = Argument("offset", "integer", minimum=0)


def _as_type(value: Any, kind: str) -> Any:
    """None if the value is not of that type, and is not the JSON text of one either."""
    value = _converted(value, kind)
    is_of_type = isinstance(value, _TYPES[kind]) and isinstance(value, bool) == (kind == "boolean")
    if not is_of_type or (isinstance(value, float) and not math.isfinite(value)):
        return None
    try:
        text = json.dumps(value, ensure_ascii=False) if kind in ("object", "array") else str(value)
        text.encode()
    except UnicodeEncodeError:
        raise InvalidArgument("An argument holds text that is not valid Unicode.", "Send it as UTF-8.") from None
    return value


def _converted(value: Any, kind: str) -> Any:
    """The value in that type, where it is only written in another."""
    if isinstance(value, str) and kind != "string":
        with suppress(ValueError, ArithmeticError, RecursionError):
            value = json.loads(
                value.lower() if kind == "boolean" else value, parse_constant=str, parse_float=read_number
            )
    if kind == "string" and type(value) is int:
        value = str(value)
    if kind == "integer" and isinstance(value, float) and value.is_integer():
        written = Decimal(repr(value))
        value = int(written) if written == int(written) else value
    return value


def _with_article(kind: str) -> str:
    names = {"object": "a JSON object", "array": "a JSON array", "integer": "an integer", "boolean": "true or false"}
    return names.get(kind, f"a {kind}")
