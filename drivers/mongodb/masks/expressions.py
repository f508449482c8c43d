"""What an expression or a filter does with masked fields. An operator that is not known is taken to compute."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dbmcp.plugin import Refused

from .forms import NO_FORMS, PSEUDONYM, Forms
from .paths import NOTHING, WHOLE, Masked, below, is_inside, of_key, under

# These hand documents on, and look at no field of theirs.
_CARRIERS = frozenset(
    "$first $last $push $arrayElemAt $slice $concatArrays $reverseArray $mergeObjects $ifNull".split()
)
# These too, from some of their named arguments.
_CARRIED_ARGUMENTS = {
    "$cond": ("then", "else"),
    **dict.fromkeys(("$firstN", "$lastN"), ("input",)),
    **dict.fromkeys(("$top", "$topN", "$bottom", "$bottomN"), ("output",)),
    "$shift": ("output", "default"),
}
_MEASURES = frozenset({"$size", "$isArray", "$type"})
_COMPARISONS = frozenset("$eq $ne $gt $gte $lt $lte $in $nin $all $size $exists $type $regex $options".split())
_VALUE_WRAPPERS = frozenset("$oid $date $numberLong $numberDecimal $numberDouble $binary $regularExpression".split())
_PLAIN_USES = "A masked field can only be returned as it is, and then reads ***. Use another field."
_PSEUDONYM_USES = (
    "A masked field can only be returned as it is. One with a pseudonym can also be the _id of a $group, be compared"
    " with null, and be the localField of a $lookup whose foreignField has a pseudonym."
)


@dataclass(frozen=True)
class Place:
    """What is masked where an expression stands."""

    document: Masked
    in_view: bool = False
    variables: Mapping[str, Masked] = field(default_factory=dict)
    # The paths of the collection's `text` or `2d` indexes, where the documents come straight from it.
    indexed: Callable[[str], Sequence[str]] | None = None
    forms: Forms = NO_FORMS

    def computed(self, masked: Masked, what: str) -> Masked:
        """For a value that is made of another, or that decides something."""
        if masked and not self.in_view:
            has_pseudonyms = any(each.form == PSEUDONYM for each in self.forms)
            verb = "is masked" if () in masked else "takes in a masked field"
            raise Refused(
                f"{what[:100]} {verb}, and cannot be used in an expression, a filter, a sort, a grouping or a join.",
                _PSEUDONYM_USES if has_pseudonyms else _PLAIN_USES,
            )
        return WHOLE if masked else NOTHING

    def read(self, path: Any) -> Masked:
        """For a field that a stage names, and whose value it looks at."""
        return self.computed(below(self.document, path) if isinstance(path, str) else self.document, str(path))

    def read_by_index(self, kind: str, operator: str) -> Masked:
        """For an operator that names no field, and reads those of an index."""
        if not self.document:
            return NOTHING
        paths = self.indexed(kind) if self.indexed else ()
        if not paths or any("$**" in path for path in paths):
            return self.computed(self.document, operator)
        return NOTHING.union(*map(self.read, paths))

    def sorted_by(self, order: Any) -> Masked:
        if not isinstance(order, dict):
            return NOTHING
        keys = [
            used(way, self) if isinstance(way, dict) and "$meta" in way else self.read(path)
            for path, way in order.items()
        ]
        return NOTHING.union(*keys)


def used(expression: Any, place: Place) -> Masked:
    """For an expression whose value is looked at."""
    return place.computed(masked_in(expression, place), _named(expression))


def masked_in(expression: Any, place: Place) -> Masked:
    """What is masked of an expression's value."""
    if isinstance(expression, str):
        return _reference(expression, place) if expression.startswith("$") else NOTHING
    if isinstance(expression, list):
        return NOTHING.union(*(masked_in(item, place) for item in expression))
    if not isinstance(expression, dict):
        return NOTHING
    return NOTHING.union(
        *(
            _operator(key, value, place) if key.startswith("$") else under(key, masked_in(value, place))
            for key, value in expression.items()
        )
    )


def _named(expression: Any) -> str:
    return expression.removeprefix("$") if isinstance(expression, str) and expression[:2] != "$$" else "A value"


def _reference(text: str, place: Place) -> Masked:
    name, _, path = text[2:].partition(".") if text.startswith("$$") else ("CURRENT", "", text[1:])
    start = place.variables.get(name, NOTHING) | (place.document if name in ("ROOT", "CURRENT") else NOTHING)
    if not path:
        return start
    return place.computed(WHOLE, path) if is_inside(start, path) else below(start, path)


def _carried(expression: Any, place: Place) -> Masked:
    """A document with masked fields may pass through an operator. A masked value itself may not."""
    masked = masked_in(expression, place)
    return place.computed(masked, _named(expression)) if () in masked else masked


def _each(arguments: Any) -> list[Any]:
    return arguments if isinstance(arguments, list) else [arguments]


def _operator(name: str, arguments: Any, place: Place) -> Masked:
    if name == "$literal":
        return NOTHING
    if name == "$meta":  # It can give an index's keys.
        return NOTHING if arguments == "textScore" else place.computed(place.document, name)
    if name == "$getField":
        is_long_form = isinstance(arguments, dict) and "field" in arguments
        return _get_field(arguments if is_long_form else {"field": arguments}, place)
    if name in _CARRIERS or name in _MEASURES or _tests_for_nothing(name, arguments):
        return _carrier_or_measure(name, arguments, place)
    return _other_operator(name, arguments, place)


def _carrier_or_measure(name: str, arguments: Any, place: Place) -> Masked:
    masked = NOTHING.union(*(_carried(each, place) for each in _each(arguments)))
    return masked if name in _CARRIERS else masked & WHOLE


def _other_operator(name: str, arguments: Any, place: Place) -> Masked:
    if name == "$cond" and isinstance(arguments, list):
        arguments = dict(zip(("if", "then", "else"), arguments, strict=False))
    if not isinstance(arguments, dict) or any(key.startswith("$") for key in arguments):
        return NOTHING.union(*(used(each, place) for each in _each(arguments)))
    if name in ("$let", "$map", "$filter", "$reduce", "$sortArray"):
        return _with_variables(name, arguments, place)
    return _with_named_arguments(name, arguments, place)


def _with_named_arguments(name: str, arguments: Mapping[str, Any], place: Place) -> Masked:
    carried = _CARRIED_ARGUMENTS.get(name, ())
    parts = []
    for key, value in arguments.items():
        if key == "if":
            parts.append(_carried(value, place) & WHOLE)
        elif key in carried:
            parts.append(_carried(value, place))
        else:
            parts.append(used(value, place))
    return place.sorted_by(arguments.get("sortBy")).union(*parts)


def _tests_for_nothing(name: str, arguments: Any) -> bool:
    """A comparison with null or an empty array looks into no document."""
    return name in ("$eq", "$ne", "$gt") and isinstance(arguments, list) and (None in arguments or [] in arguments)


def _get_field(arguments: Mapping[str, Any], place: Place) -> Masked:
    name, source = arguments["field"], arguments.get("input", "$$CURRENT")
    if isinstance(name, str) and not name.startswith("$"):
        return of_key(_carried(source, place), name, positions=True)
    return used(name, place) | used(source, place)


def _with_variables(name: str, arguments: Mapping[str, Any], place: Place) -> Masked:
    if name == "$let":
        return masked_in(arguments.get("in"), bound(arguments.get("vars"), place))
    items = _carried(arguments.get("input"), place)
    inner = replace(place, variables={**place.variables, str(arguments.get("as", "this")): items})
    others = NOTHING.union(*(used(value, inner) for key, value in arguments.items() if key not in ("input", "in")))
    others |= used(arguments.get("initialValue"), place) | used(arguments.get("limit"), place)
    if name == "$sortArray":
        order = arguments.get("sortBy")
        at_items = replace(place, document=items)
        return items | (at_items.sorted_by(order) if isinstance(order, dict) else at_items.computed(items, name))
    if name == "$map":
        return others | masked_in(arguments.get("in"), inner)
    return others | used(arguments.get("in"), inner) | (items if name == "$filter" else NOTHING)


def bound(variables: Any, place: Place) -> Place:
    """The place with the variables of a `let`."""
    named = variables.items() if isinstance(variables, dict) else ()
    return replace(place, variables={**place.variables, **{name: masked_in(value, place) for name, value in named}})


def check_filter(where: Any, place: Place) -> None:
    """Refuses a filter that looks at a masked field. A view's filter is its owner's choice, and shows no value."""
    if place.in_view or not isinstance(where, dict):
        return
    for key, value in where.items():
        if key in ("$and", "$or", "$nor"):
            for each in _each(value):
                check_filter(each, place)
        elif key == "$expr":
            used(value, place)
        elif key == "$text":
            place.read_by_index("text", key)
        elif not key.startswith("$"):
            _check_condition(key, value, replace(place, document=below(place.document, key)))
        elif key not in ("$comment", "$sampleRate", "$alwaysTrue", "$alwaysFalse"):  # Such as $jsonSchema.
            place.computed(place.document, key)


def _check_condition(path: str, condition: Any, place: Place) -> None:
    """A field that only holds masked ones may be compared with anything but a document."""
    if not place.document:
        return
    if () in place.document:
        place.computed(place.document, path)
    elif isinstance(condition, dict):
        _check_operators(path, condition, place)
    elif _holds_document(condition):
        place.computed(place.document, path)


def _check_operators(path: str, condition: Mapping[str, Any], place: Place) -> None:
    for operator, value in condition.items():
        if operator == "$elemMatch" and isinstance(value, dict):
            check_filter(value, place)
        elif operator == "$not":
            _check_condition(path, value, place)
        elif operator not in _VALUE_WRAPPERS and (operator not in _COMPARISONS or _holds_document(value)):
            place.computed(place.document, path)


def _holds_document(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_holds_document, value))
    return isinstance(value, dict) and not (len(value) == 1 and value.keys() <= _VALUE_WRAPPERS)
