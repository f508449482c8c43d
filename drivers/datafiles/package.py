"""The zip archive of an .xlsx, .xlsm or .xlsb workbook, whose parts are found by the links between them."""

import posixpath
from typing import IO, NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree
from zipfile import ZipFile


class Link(NamedTuple):
    kind: str  # Such as styles or table.
    part: str


class Package:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._members = {_comparable(each.filename): each for each in archive.infolist()}
        self.workbook = next(iter(self.linked("", "officeDocument")), "xl/workbook.xml")

    def open(self, part: str) -> IO[bytes]:
        return self._archive.open(self._members[part])

    def read(self, part: str) -> bytes:
        return self._archive.read(self._members[part])

    def tree(self, part: str) -> ElementTree.Element:
        return ElementTree.fromstring(self.read(part))

    def links(self, part: str) -> dict[str, Link]:
        """By id. Those that lead nowhere are left out."""
        folder, name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        links = {}
        for each in self.tree(listing) if listing in self._members else ():
            target = unquote(each.get("Target", "")).replace("\\", "/")
            linked = _comparable(posixpath.join(folder, target))
            if linked in self._members:
                links[each.get("Id", "")] = Link(each.get("Type", "").rpartition("/")[2], linked)
        return links

    def linked(self, part: str, kind: str) -> list[str]:
        return [link.part for link in self.links(part).values() if link.kind == kind]


def _comparable(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/")).lstrip("/").lower()
