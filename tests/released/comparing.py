"""Compares what is offered today with what was recorded."""

import json
from pathlib import Path

RECORDED = Path(__file__).with_name("recorded")


def breaks(old, new, place=""):
    """Each way in which `new` is more than `old` with keys added."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{place}/{key} is gone" for key in old if key not in new]
        return gone + [each for key in old if key in new for each in breaks(old[key], new[key], f"{place}/{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [each for index, item in enumerate(old) for each in breaks(item, new[index], f"{place}/{index}")]
    if place.endswith("/required") and isinstance(old, str) and set(new.split()) <= set(old.split()):
        return []  # An argument may become optional.
    return [] if (type(old), old) == (type(new), new) else [f"{place} was {old!r}, and is {new!r}"]


def breaks_of(name, today):
    return breaks(json.loads((RECORDED / f"{name}.json").read_text(encoding="utf-8")), json.loads(json.dumps(today)))
