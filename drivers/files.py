"""What the engines that keep a database in one file share."""

import os
from dataclasses import replace
from pathlib import Path

from dbmcp.plugin import InvalidArgument, Mode, SqlDriver, Target, Unavailable, read_file_uri

IN_MEMORY = ":memory:"


class FileDriver(SqlDriver):
    """A driver whose connection string names a file, or a database in memory."""

    def __init__(self, target: Target, *, trusted: bool) -> None:
        super().__init__(target, trusted=trusted)
        if target.host or target.user or target.password:
            raise InvalidArgument(
                f"A {self.id} database is a file, and has no host, user or password.",
                f"Write {self.schemes[0]}:///relative/path or {self.schemes[0]}:////absolute/path, or just the path.",
            )
        if not target.database:
            raise InvalidArgument(f"The {self.id} connection string names no file.")

    @classmethod
    def read_spelling(cls, text: str) -> Target | None:
        """JDBC, PDO and Rails write a path straight after the scheme."""
        scheme, colon, path = text.partition(":")
        if not colon or scheme not in cls.schemes:
            return None
        return replace(read_file_uri(path.removeprefix("file:")), form="url", scheme=scheme)

    @property
    def file(self) -> Path | None:
        return None if self.target.database == IN_MEMORY else Path(os.path.expanduser(self.target.database)).absolute()

    def require_file(self, mode: Mode) -> None:
        """Raises Unavailable if the file is missing, except in full mode, which may create it."""
        if self.file and not self.file.is_file() and (mode is not Mode.FULL or not self.file.parent.is_dir()):
            raise no_such_file(self.target, self.file, "Only full mode creates a new database, and never its folder.")


def no_such_file(target: Target, file: Path, advice: str) -> Unavailable:
    """The error for a missing file. It does not repeat a string that may not have been meant as a path."""
    if target.doubtful_path:
        return Unavailable(
            "The connection string is not a URL or a list of Key=Value;, and there is no database file of that name.",
            f"If it is a path, check it. {advice}",
        )
    if os.name != "nt" and "\\\\" in target.database:
        return Unavailable("Only Windows opens a UNC path.", "Mount the share, and give the file's path there.")
    return Unavailable(f"There is no database file at {file}.", f"Check the path. {advice}")


def header(path: str) -> bytes:
    """A file's first bytes, which name its engine; empty if it cannot be read."""
    try:
        file = Path(os.path.expanduser(path))
        if not file.is_file():
            return b""
        with file.open("rb") as opened:
            return opened.read(16)
    except OSError:
        return b""
