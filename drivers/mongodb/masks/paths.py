"""Which fields of a value are masked. A path passes through arrays, as a filter's does."""

import glob
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

HIDDEN = "***"


class Part(NamedTuple):
    """One level of a masked path."""

    glob: str  # In lower case.
    replaced: frozenset[str] = frozenset()  # Fields that a stage has set anew. Their twins in another case stay masked.
    spelling: str = ""  # The one name that it matches, if it is not a glob in any letter case.

    def matches(self, name: str) -> bool:
        if self.spelling:
            return name == self.spelling and name not in self.replaced
        return name not in self.replaced and (name.lower() == self.glob or fnmatchcase(name.lower(), self.glob))


Masked = frozenset[tuple[Part, ...]]  # The empty path is the value itself.
NOTHING: Masked = frozenset()
WHOLE: Masked = frozenset({()})
EVERY_FIELD: Masked = frozenset({(Part("*"),)})


def from_globs(paths: Iterable[str]) -> Masked:
    """The items of an array can change places, so `phones.0` masks them all."""
    parts = [tuple(map(Part, path.lower().split("."))) for path in paths]
    unnumbered = [(first, *(part for part in rest if not part.glob.isdigit())) for first, *rest in parts]
    return frozenset([*parts, *unnumbered])


def below(masked: Masked, path: str, *, positions: bool = True) -> Masked:
    """What is masked of the field at `path`. With `positions`, a number or a `$` may pick an item of an array."""
    for part in path.split("."):
        if not masked or () in masked:
            break
        inner = frozenset(each[1:] for each in masked if each[0].matches(part))
        masked = inner | masked if positions and (part.isdigit() or part == "$") else inner
    return WHOLE if () in masked else masked


def of_key(masked: Masked, key: str, *, positions: bool) -> Masked:
    """What is masked of a document's own field. A name with dots counts as that path, and no stage replaces it."""
    if "." in key:
        masked = frozenset(tuple(Part(part.glob) for part in each) for each in masked)
    return below(masked, key, positions=positions)


def replacing(masked: Masked, names: frozenset[str]) -> Masked:
    """What stays masked of a document once these top-level fields are set anew."""
    return frozenset(each and (Part(each[0].glob, each[0].replaced | names), *each[1:]) for each in masked)


def under(path: str, masked: Masked) -> Masked:
    """What is masked of a document that holds the value at `path`."""
    parts = tuple(Part(glob.escape(part)) for part in path.lower().split("."))
    return frozenset(parts + each for each in masked)


def touching(masked: Masked, path: str) -> Masked:
    """The masked paths that lie in the field at `path`, or around it."""
    return frozenset(each for each in masked if below(frozenset({each}), path))


def is_inside(masked: Masked, path: str) -> bool:
    """Whether the path leads into a masked field, whose own keys may be data."""
    around = path.rpartition(".")[0]
    return () in (below(masked, around, positions=False) if around else masked)
