"""Where a pipeline moves masked fields. A stage that is not known may not come near one."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from dbmcp.plugin import Refused

from ..guard import collections_of_view
from .expressions import Place, bound, check_filter, masked_in, used
from .forms import NO_FORMS, Forms, held_in, referred_to, without
from .grouping import has_pseudonym, is_pseudonym, split_group_key, without_null_tests
from .paths import EVERY_FIELD, NOTHING, Masked, replacing, touching, under

_Spec = Mapping[str, Any]


class Stages:
    def __init__(self, masked_of: Callable[[str], Masked], forms_of: Callable[[str], Forms]) -> None:
        """The two give the masked fields of a collection, and their forms."""
        self._masked_of = masked_of
        self._forms_of = forms_of

    def after(self, pipeline: Any, place: Place) -> Place:
        """The place of the documents that the pipeline gives."""
        for stage in pipeline if isinstance(pipeline, list) else ():
            for name, spec in stage.items() if isinstance(stage, dict) else ():
                document, forms = self._stage(name, spec, place)
                place = replace(place, document=document, forms=forms, indexed=None)
        return place

    def _stage(self, name: str, given: Any, place: Place) -> tuple[Masked, Forms]:
        spec = given if isinstance(given, dict) else {}
        if name == "$facet":
            return self._facet(spec, place)
        if name == "$lookup":
            return self._lookup(spec, place)
        if name == "$unionWith":
            other = self.after(spec.get("pipeline"), self._at(spec.get("coll", given), place))
            return place.document | other.document, place.forms & other.forms
        if name == "$group":
            return _grouped_by(spec.get("_id"), {**spec, "_id": None}, place)
        if name == "$sortByCount":
            return _grouped_by(given, None, place)
        return self._masked_after(name, given, place), _forms_after(name, given, place.forms)

    def _masked_after(self, name: str, given: Any, place: Place) -> Masked:
        spec = given if isinstance(given, dict) else {}
        if name in _WITH_A_VALUE:
            return _WITH_A_VALUE[name](given, place)
        if name in _WITH_A_SPEC:
            return _WITH_A_SPEC[name](spec, place)
        if name == "$graphLookup":
            return place.document | self._graph_lookup(spec, place)
        return self._unknown(name, given, place)

    def _at(self, source: Any, place: Place) -> Place:
        """The start of a pipeline on another collection."""
        name = source.get("coll") if isinstance(source, dict) else source
        if not isinstance(name, str):
            return replace(place, document=NOTHING, forms=NO_FORMS, indexed=None)
        forms = NO_FORMS if "CURRENT" in place.variables else self._forms_of(name)  # Paths begin at that variable.
        return replace(place, document=self._masked_of(name), forms=forms, indexed=None)

    def _facet(self, spec: _Spec, place: Place) -> tuple[Masked, Forms]:
        ends = {key: self.after(pipeline, place) for key, pipeline in spec.items()}
        masked = NOTHING.union(*(under(key, end.document) for key, end in ends.items()))
        return masked, NO_FORMS.union(*(held_in(key, end.forms) for key, end in ends.items()))

    def _lookup(self, spec: _Spec, place: Place) -> tuple[Masked, Forms]:
        other, target = self._at(spec.get("from"), bound(spec.get("let"), place)), str(spec.get("as"))
        joined = self.after(spec.get("pipeline"), other)
        masked = place.document | under(target, joined.document)
        forms = without(place.forms, [target]) | held_in(target, joined.forms)
        local, foreign = spec.get("localField"), spec.get("foreignField")
        if "localField" not in spec and "foreignField" not in spec:
            return masked, forms
        if has_pseudonym(place.forms, local) and has_pseudonym(other.forms, foreign):
            return masked, forms
        # In a view, each of the two fields tells the other's value.
        equal = under(str(local), other.read(foreign)) | under(f"{target}.{foreign}", place.read(local))
        return masked | equal, forms

    def _graph_lookup(self, spec: _Spec, place: Place) -> Masked:
        other, target = self._at(spec.get("from"), place), str(spec.get("as"))
        check_filter(spec.get("restrictSearchWithMatch"), other)
        ends = [spec.get("connectFromField"), spec.get("connectToField")]
        keys = used(spec.get("startWith"), place).union(*map(other.read, ends))
        return under(target, other.document.union(*(under(str(end), keys) for end in ends)))

    def _unknown(self, name: str, given: Any, place: Place) -> Masked:
        joined = map(self._masked_of, collections_of_view({name: given}))
        if not (place.document or any(place.variables.values()) or any(joined)):
            return NOTHING
        if place.in_view:
            return EVERY_FIELD | place.document
        raise Refused(
            f"{name[:60]} cannot be checked against the masked fields of these documents.",
            "Leave the stage out, or put a $project before it that keeps only other fields.",
        )


def _forms_after(name: str, given: Any, forms: Forms) -> Forms:
    """A stage that is not named here may put any value in any field."""
    spec = given if isinstance(given, dict) else {}
    if name in ("$match", "$sort", "$limit", "$skip", "$sample", "$unset"):
        return forms
    if name == "$unwind":
        return without(forms, [str(spec["includeArrayIndex"])]) if "includeArrayIndex" in spec else forms
    if name in ("$addFields", "$set"):
        return _forms_with(dict(_entries(spec)), forms)
    if name == "$project":
        return forms_after_projection(spec, forms)
    return NO_FORMS


def forms_after_projection(projection: _Spec, forms: Forms) -> Forms:
    computed = {path: value for path, value in _entries(projection) if not isinstance(value, int | float)}
    return _forms_with(computed, forms)


def _forms_with(new_fields: _Spec, forms: Forms) -> Forms:
    copies = (held_in(path, referred_to(forms, value)) for path, value in new_fields.items())
    return without(forms, new_fields).union(*copies)


def _match(where: Any, place: Place) -> Masked:
    check_filter(without_null_tests(where, place.forms), place)
    return place.document


def _sort(order: Any, place: Place) -> Masked:
    place.sorted_by(order)
    return place.document


def _unwind(given: Any, place: Place) -> Masked:
    """The number of documents would tell a masked array's length."""
    spec = given if isinstance(given, dict) else {"path": given}
    path = spec.get("path")
    is_secret = () in masked_in(path, place) and not is_pseudonym(place.forms, path)  # Each item has a pseudonym.
    length = used(path, place) if is_secret else NOTHING
    return place.document | under(str(spec.get("includeArrayIndex")), length)


def _new_root(root: Any, place: Place) -> Masked:
    masked = masked_in(root, place)
    return used(root, place) if () in masked else masked


def _grouped(key: Any, output: Any, place: Place) -> Masked:
    return under("_id", used(key, place)) | masked_in(output, place)


def _grouped_by(key: Any, output: Any, place: Place) -> tuple[Masked, Forms]:
    """By equal values, which pseudonyms may be."""
    rest, masked, forms = split_group_key(key, place.forms)
    return _grouped(rest, output, place) | under("_id", masked), held_in("_id", forms)


def _geo_near(spec: _Spec, place: Place) -> Masked:
    check_filter(spec.get("query"), place)
    near = place.read(spec["key"]) if "key" in spec else place.read_by_index("2d", "$geoNear")
    near |= used(spec.get("near"), place)
    return place.document.union(*(under(str(spec.get(key)), near) for key in ("distanceField", "includeLocs")))


def _over_partitions(spec: _Spec, place: Place) -> Masked:
    fields = [*_listed(spec.get("partitionByFields")), *_listed(spec.get("field"))]
    order = used(spec.get("partitionBy"), place).union(place.sorted_by(spec.get("sortBy")), *map(place.read, fields))
    output = spec["output"] if isinstance(spec.get("output"), dict) else {}
    found = place.document
    for path, how in output.items():
        parts = how if isinstance(how, dict) else {}
        if "method" in parts or "value" in parts:  # $fill looks at the field itself.
            found |= under(path, place.read(path) | used(parts.get("value"), place))
        found |= under(path, order | masked_in({key: parts[key] for key in parts if key.startswith("$")}, place))
    return found


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _entries(spec: _Spec, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A projection's fields by their whole paths."""
    for key, value in spec.items():
        if isinstance(value, dict) and value and not any(each.startswith("$") for each in value):
            yield from _entries(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _added(spec: _Spec, place: Place) -> Masked:
    return NOTHING.union(*(under(path, masked_in(value, place)) for path, value in _entries(spec)))


def _with_fields(spec: _Spec, place: Place) -> Masked:
    """A nested document is merged into the field that is there, and any other value takes its place."""
    names = frozenset(path for path, value in _entries(spec) if "." not in path and value != {})
    return replacing(place.document, names) | _added(spec, place)


def _projected(spec: _Spec, place: Place) -> Masked:
    entries = dict(_entries(spec))
    flags = {path: value for path, value in entries.items() if isinstance(value, int | float)}
    if _may_be_exclusion(entries, flags):
        return place.document | _added(spec, place)
    kept = [path for path in (*flags, "_id") if flags.get(path, path not in entries)]
    return _added(spec, place).union(*(touching(place.document, path) for path in kept))


def _may_be_exclusion(entries: Mapping[str, Any], flags: Mapping[str, float]) -> bool:
    # A number in a wrapper may be a 0 or a 1.
    has_odd_flag = any(isinstance(each, dict) and "$number" in "".join(each) for each in entries.values())
    keeps_some = any(flags.get(path, True) for path in entries)
    drops_some = not all(flag for path, flag in flags.items() if path != "_id")
    return has_odd_flag or drops_some or not keeps_some


def after_find(query: _Spec, place: Place) -> Masked:
    """What is masked of the documents that a find gives. Its projection has operators of its own."""
    _match(query.get("filter"), place)
    place.sorted_by(query.get("sort"))
    masked = place.document
    for path, value in _entries(query.get("projection") or {}):
        if isinstance(value, dict) and "$elemMatch" in value:
            check_filter({path: value}, place)
        else:
            masked |= under(path, masked_in(value, place))
    return masked


_WITH_A_VALUE: dict[str, Callable[[Any, Place], Masked]] = {
    # A mask matches in any letter case, so a field that is removed may have a masked twin.
    **dict.fromkeys(("$limit", "$skip", "$sample", "$unset"), lambda _, place: place.document),
    **dict.fromkeys(("$replaceWith", "$documents"), _new_root),
    "$match": _match,
    "$sort": _sort,
    "$unwind": _unwind,
    "$count": lambda _, place: NOTHING,
}
_WITH_A_SPEC: dict[str, Callable[[_Spec, Place], Masked]] = {
    **dict.fromkeys(("$addFields", "$set"), _with_fields),
    **dict.fromkeys(
        ("$bucket", "$bucketAuto"), lambda spec, place: _grouped(spec.get("groupBy"), spec.get("output"), place)
    ),
    **dict.fromkeys(("$setWindowFields", "$fill", "$densify"), _over_partitions),
    "$project": _projected,
    "$replaceRoot": lambda spec, place: _new_root(spec.get("newRoot"), place),
    "$geoNear": _geo_near,
}
