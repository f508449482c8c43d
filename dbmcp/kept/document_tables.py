"""Documents as a table, with a column for each of their top-level fields."""

from collections.abc import Collection, Iterator
from typing import Any

from dbmcp.errors import TooLarge
from dbmcp.gate.request import Request
from dbmcp.kept.filling import fill
from dbmcp.kept.result import KeptResult
from dbmcp.results.extended_json import sql_value
from dbmcp.results.masking import MaskedPlaces, form_by_look
from dbmcp.results.rows import ResultColumn, Row
from dbmcp.results.spool import Spool
from dbmcp.settings.mask_forms import Form, agreed

_MAX_FIELDS = 1000


def table_of_documents(request: Request, kept: KeptResult) -> tuple[Spool, MaskedPlaces]:
    """The rows, and the places of the columns that are masked."""
    policy = kept.origin.source.visibility
    in_use = set(policy.forms.values())
    forms: dict[str, set[Form | None]] = {}  # Those of each field's values. None is that of an open value.
    for (document,) in kept.spool.rows():
        for name, value in document.items():
            found = forms.setdefault(name, set())
            if policy.mask and value is not None:
                found.add(_form(value, in_use))
        if len(forms) > _MAX_FIELDS:
            raise TooLarge(
                f"The documents have over {_MAX_FIELDS} different fields.", "Ask for fewer, with a projection."
            )
    names = list(forms) or ["_id"]
    spool = Spool([ResultColumn(name, "any") for name in names])
    fill(request, spool, _rows(kept.spool, names), lambda: False)
    masked = {place: found for place, found in enumerate(forms.values()) if any(found)}
    return spool, {place: agreed(form or Form.PLAIN for form in found) for place, found in masked.items()}


def _form(value: Any, in_use: Collection[Form]) -> Form | None:
    """A field with a masked part counts as masked, since a filter on that part would meet only a stand-in."""
    if not isinstance(value, dict | list):
        return form_by_look(value, in_use)
    parts = value.values() if isinstance(value, dict) else value
    return Form.PLAIN if any(_form(part, in_use) for part in parts) else None


def _rows(documents: Spool, names: list[str]) -> Iterator[Row]:
    for (document,) in documents.rows():
        yield [sql_value(document.get(name)) for name in names]
