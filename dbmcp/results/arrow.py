"""A result in Arrow's types. A column's type is the one that holds every one of its values exactly."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from itertools import chain
from typing import Any

import pyarrow

from dbmcp.results.arrow_texts import extremes, ordinary_texts
from dbmcp.results.rows import Batch, ResultColumn
from dbmcp.results.typed import FineMoment, as_text, declared_kind, storable, typed
from dbmcp.results.values import MAX_SAFE_INTEGER, JsonText
from dbmcp.system.secrets import HIDDEN

_MAX_DIGITS = 38  # Parquet allows more, but common readers round those or fail.
_NANOSECOND_YEARS = range(1678, 2262)
_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_PLAIN_TYPES = {
    bool: pyarrow.bool_(),
    float: pyarrow.float64(),
    bytes: pyarrow.binary(),
    date: pyarrow.date32(),
}


class ArrowTypes:
    """It observes every batch of a result, and then converts them."""

    def __init__(self, columns: Sequence[ResultColumn], names: Sequence[str], *, has_json: bool = False) -> None:
        """If the reader `has_json`, a list or a structure is JSON where some part of it would become text."""
        self._names = names
        self._has_json = has_json
        self._shapes = [_Shape(column.type) for column in columns]

    def observe(self, batch: Batch) -> None:
        for shape, values in zip(self._shapes, batch, strict=True):
            shape.observe(values)

    @cached_property
    def schema(self) -> Any:
        types = [shape.arrow_type(whole_or_json=self._has_json) for shape in self._shapes]
        return pyarrow.schema(list(zip(self._names, types, strict=True)))

    def converted(self, batch: Batch) -> Any:
        columns = zip(self._shapes, batch, self.schema.types, strict=True)
        arrays = [shape.array(values, kind) for shape, values, kind in columns]
        return pyarrow.record_batch(arrays, schema=self.schema)

    def kept_as_text(self) -> list[str]:
        """The columns of which no one type holds all values."""
        shapes = zip(self._names, self._shapes, strict=True)
        return [name for name, shape in shapes if shape.has_lost_type() and not (self._has_json and shape.is_json())]

    def json_places(self) -> list[int]:
        """The columns whose texts are JSON."""
        return [place for place, shape in enumerate(self._shapes) if shape.is_json()]


class _Shape:
    """What the values of a column, of a list's items or of a field have turned out to be."""

    def __init__(self, type_name: str) -> None:
        self._type_name = type_name
        self._declared = declared_kind(type_name)
        self._kinds: set[type] = set()
        self._is_masked = False
        self._lowest: int | Decimal = 0
        self._highest: int | Decimal = 0
        self._scale = 0
        self._is_finite = self._fits_nanoseconds = True
        self._zoned: set[bool] = set()
        self._items: _Shape | None = None
        self._fields: dict[str, _Shape] = {}
        self._type: Any = None

    def observe(self, stored: Sequence[Any]) -> None:
        texts = ordinary_texts(stored, self._declared)
        present = [value for value in stored if value is not None] if texts is None else extremes(texts)
        values = typed(present, self._declared)
        kinds = set(map(type, values))
        self._kinds |= kinds
        self._is_masked = self._kinds == {str} and all(value == HIDDEN for value in present)
        self._observe_by_kind(values, kinds)

    def _observe_by_kind(self, values: Sequence[Any], kinds: set[type]) -> None:
        if kinds & {int, Decimal}:
            self._observe_numbers([value for value in values if type(value) in (int, Decimal)], Decimal in kinds)
        if kinds and kinds <= {datetime, FineMoment}:
            self._observe_moments(values)
        elif kinds == {time}:
            self._zoned |= {value.tzinfo is not None for value in values}
        elif kinds == {list}:
            self._item_shape().observe(storable(list(chain.from_iterable(values))))
        elif kinds == {dict}:
            self._observe_fields(values)

    def _observe_moments(self, values: Sequence[Any]) -> None:
        moments = [value.moment if type(value) is FineMoment else value for value in values]
        self._zoned |= {moment.tzinfo is not None for moment in moments}
        self._fits_nanoseconds &= all(moment.year in _NANOSECOND_YEARS for moment in moments)

    def _observe_fields(self, values: Sequence[Any]) -> None:
        if not self._type_name.startswith("struct") or "map(" in self._type_name:
            return
        for key in dict.fromkeys(chain.from_iterable(values)):
            shape = self._fields.setdefault(key, _Shape("struct"))
            shape.observe(storable([value.get(key) for value in values]))

    def _item_shape(self) -> "_Shape":
        if not self._items:
            self._items = _Shape(self._type_name.rpartition("[")[0] or self._type_name)
        return self._items

    def _observe_numbers(self, numbers: Sequence[Any], has_decimals: bool) -> None:
        if has_decimals:
            exponents = {number.as_tuple().exponent for number in numbers if type(number) is Decimal}
            self._is_finite &= all(isinstance(exponent, int) for exponent in exponents)
            if not self._is_finite:
                return
            self._scale = max(self._scale, -min(map(int, exponents)))
        self._lowest, self._highest = min(self._lowest, *numbers), max(self._highest, *numbers)

    def arrow_type(self, *, whole_or_json: bool = False) -> Any:
        """Once all values have been observed."""
        self._type = self._own_type()
        if whole_or_json and any(part.turns_into_text() for part in self._parts):
            self._type = None
        return pyarrow.string() if self._type is None else self._type

    def _own_type(self) -> Any:
        """None where only text will do."""
        kinds = self._kinds or {self._declared}
        if kinds <= {int, Decimal}:
            return self._number_type(kinds)
        if kinds == {int, float}:
            return self._float_type()
        if kinds <= {datetime, FineMoment}:
            return self._timestamp_type(is_fine=FineMoment in kinds)
        if kinds == {time}:
            return None if True in self._zoned else pyarrow.time64("us")
        if kinds == {list}:
            return pyarrow.list_(self._item_shape().arrow_type())
        if kinds == {dict} and self._has_named_fields():
            return self._struct_type()
        return _PLAIN_TYPES.get(next(iter(kinds))) if len(kinds) == 1 else None

    def _float_type(self) -> Any:
        """None if a float would round one of the integers."""
        return pyarrow.float64() if max(-self._lowest, self._highest) <= MAX_SAFE_INTEGER else None

    def _timestamp_type(self, *, is_fine: bool) -> Any:
        if len(self._zoned) > 1 or (is_fine and not self._fits_nanoseconds):
            return None
        is_zoned = True in self._zoned if self._zoned else self._type_name.endswith(("with time zone", "tz"))
        return pyarrow.timestamp("ns" if is_fine else "us", "UTC" if is_zoned else None)

    def _has_named_fields(self) -> bool:
        return bool(self._fields) and all(type(key) is str for key in self._fields)

    def _struct_type(self) -> Any:
        return pyarrow.struct([(key, shape.arrow_type()) for key, shape in self._fields.items()])

    def _number_type(self, kinds: set[type]) -> Any:
        if kinds == {int} and self._declared is not Decimal and -(2**63) <= self._lowest <= self._highest < 2**63:
            return pyarrow.int64()
        whole_digits = max(Decimal(end).adjusted() + 1 if end else 0 for end in (self._lowest, self._highest))
        fits = self._is_finite and max(whole_digits, 0) + self._scale <= _MAX_DIGITS
        return pyarrow.decimal128(_MAX_DIGITS, self._scale) if fits else None

    @property
    def _parts(self) -> list["_Shape"]:
        return [shape for shape in (self._items, *self._fields.values()) if shape]

    def turns_into_text(self) -> bool:
        if self._type is None:
            return not self._kinds <= {str}
        return any(part.turns_into_text() for part in self._parts)

    def is_json(self) -> bool:
        return self._type is None and bool(self._kinds) and self._kinds <= {JsonText, dict, list}

    def has_lost_type(self) -> bool:
        if self._type is not None:
            return any(shape.has_lost_type() for shape in self._parts)
        return not self._is_masked and (self._declared is not str or not self._kinds <= {str, JsonText})

    def array(self, stored: Sequence[Any], arrow_type: Any) -> Any:
        texts = ordinary_texts(stored, self._declared)
        if texts is None:
            return pyarrow.array(self.converted(stored), arrow_type)
        return texts.cast(arrow_type)

    def converted(self, stored: Sequence[Any]) -> Sequence[Any]:
        """As pyarrow takes them for `arrow_type`."""
        if self._type is None:
            return self._as_texts(stored)
        if self._items:
            return [value and self._items.converted(storable(value)) for value in stored]
        if self._fields:
            return [value and self._converted_fields(value) for value in stored]
        return self._as_scalars(stored)

    def _as_texts(self, stored: Sequence[Any]) -> Sequence[Any]:
        if self._kinds == {str}:
            return stored
        return [None if value is None else as_text(value) for value in stored]

    def _as_scalars(self, stored: Sequence[Any]) -> Sequence[Any]:
        values = typed(stored, self._declared)
        if FineMoment in self._kinds:
            return [value and _nanoseconds(value) for value in values]
        return values

    def _converted_fields(self, value: dict[str, Any]) -> dict[str, Any]:
        return {key: shape.converted(storable([value.get(key)]))[0] for key, shape in self._fields.items()}


def _nanoseconds(value: datetime | FineMoment) -> int:
    moment, rest = value if isinstance(value, FineMoment) else (value, 0)
    return (moment - _EPOCH.replace(tzinfo=UTC if moment.tzinfo else None)) // _MICROSECOND * 1000 + rest
