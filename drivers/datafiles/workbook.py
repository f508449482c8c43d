"""Workbooks of Excel and OpenDocument, through python-calamine."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from .choices import Choices
from .layout import Layout
from .layout_binary import XlsbLayouts, XlsLayouts
from .layout_ods import OdsLayouts
from .layout_xlsx import XlsxLayouts
from .opening import refuse_past_limit
from .package import Package
from .sheet import Sheet, Unreadable
from .worksheet import read_sheet

_ZIP_START = b"PK"
_XLS_START = b"\xd0\xcf\x11\xe0"


class _Layouts(Protocol):
    def of(self, sheet_name: str) -> Layout: ...


def glance(path: Path, choices: Choices) -> list[Sheet]:
    return _sheets(path, choices, whole=False)


def load(path: Path, choices: Choices) -> list[Sheet]:
    return _sheets(path, choices, whole=True)


def _sheets(path: Path, choices: Choices, *, whole: bool) -> list[Sheet]:
    """Those that have a value."""
    try:
        with _opened(path) as (book, layouts):
            sheets = list(_filled_sheets(path, book, layouts, choices, whole))
    except (BadZipFile, CalamineError, ElementTree.ParseError):
        raise Unreadable(
            f"{path.name} is not an {path.suffix.lower()} workbook, is damaged, or has a password.",
            "Open it in a spreadsheet program, and save it as .xlsx without a password.",
        ) from None
    if not sheets:
        raise Unreadable(f"{path.name} is empty.")
    return sheets


@contextmanager
def _opened(path: Path) -> Iterator[tuple[CalamineWorkbook, _Layouts]]:
    """The content tells the format, as programs give any of them the ending .xls."""
    refuse_past_limit(path, path.stat().st_size, "a workbook")
    with path.open("rb") as file:
        start = file.read(len(_XLS_START))
        file.seek(0)
        if start == _XLS_START:
            with CalamineWorkbook.from_filelike(file) as book:
                yield book, XlsLayouts(path)
        elif start.startswith(_ZIP_START):
            with ZipFile(path) as archive:
                refuse_past_limit(path, sum(part.file_size for part in archive.infolist()), "an unpacked workbook")
                with CalamineWorkbook.from_filelike(file) as book:
                    yield book, _layouts_in(archive)
        else:
            raise Unreadable(
                f"{path.name} is not an {path.suffix.lower()} workbook. It may be HTML or CSV under that ending.",
                "Open it in a spreadsheet program, and save it as .xlsx.",
            )


def _layouts_in(archive: ZipFile) -> _Layouts:
    if "content.xml" in archive.namelist():
        return OdsLayouts(archive)
    package = Package(archive)
    return XlsbLayouts(package) if package.workbook.endswith(".bin") else XlsxLayouts(package)


def _filled_sheets(
    path: Path, book: CalamineWorkbook, layouts: _Layouts, choices: Choices, whole: bool
) -> Iterator[Sheet]:
    worksheets = [about for about in book.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet]
    for about in worksheets:
        table = f"{path.stem}_{about.name.strip()}"
        own_choices = choices.for_name(table)
        if len(worksheets) > 1:
            own_choices = own_choices._replace(subject=table)
        try:
            source = book.get_sheet_by_name(about.name)
            sheet = read_sheet(source, layouts.of(about.name), own_choices, whole=whole)
        except CalamineError as error:
            cause = "spans over 100 million cells" if "Cell limit" in str(error) else "is damaged"
            sheet = Sheet(name=about.name, problem=Unreadable(f"The sheet {about.name} of {path.name} {cause}."))
        except Unreadable as error:
            sheet = Sheet(name=about.name, problem=error)
        if sheet:
            sheet.read_as |= {} if about.visible == SheetVisibleEnum.Visible else {"hiddenSheet": True}
            yield sheet
