"""What the server was started with, after flags, variables and the config file are merged."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dbmcp.settings.modes import Mode
from dbmcp.settings.options import Options

DEFAULT_SOURCE = "default"


@dataclass(frozen=True)
class SourceSettings:
    name: str
    conn: str = field(repr=False)
    options: Options  # Already merged with the server's.
    database: str | None = None
    description: str = ""
    folder: Path | None = None  # What a relative database file is relative to; the working folder if None.
    origin: str = ""  # Where it was defined, to begin an error message with.


@dataclass(frozen=True)
class QueryParameter:
    name: str
    type: str  # A JSON Schema type.
    description: str = ""
    required: bool = True
    default: Any = None
    item_type: str = "string"


@dataclass(frozen=True)
class SavedQuery:
    name: str
    source: str
    sql: str
    description: str = ""
    parameters: tuple[QueryParameter, ...] = ()
    origin: str = ""


@dataclass(frozen=True)
class Note:
    """Something that a team knows of its data."""

    name: str
    text: str
    tables: tuple[str, ...] = ()  # As they were written.
    sql: str = ""
    source: str = ""  # Empty for every source.

    @property
    def key(self) -> tuple[str, str]:
        """What no two notes of one file share."""
        return " ".join(self.name.casefold().split()), self.source.lower()


@dataclass(frozen=True)
class FileResource:
    name: str
    path: str  # As written: absolute, or relative to `folder`, which it may then not leave.
    folder: Path
    uri: str | None = None
    title: str | None = None
    description: str | None = None
    mime_type: str | None = None
    annotations: Mapping[str, Any] = field(default_factory=dict)
    max_size: int = 5 * 1024 * 1024
    text: str | None = None  # The content itself, instead of a path.
    origin: str = field(default="", compare=False)


@dataclass(frozen=True)
class Caller:
    """Who is asking, and how much of the server they may see."""

    name: str
    sources: frozenset[str] | None = None  # None is all of them.
    mode: Mode = Mode.FULL  # A ceiling.
    files: bool = True
    role: str | None = None  # The database role that their transactions run as.
    settings: tuple[tuple[str, str], ...] = ()  # The names and values that hold in their transactions.
    subject: str | None = None  # The identity provider's id for someone who signed in.

    @property
    def identity(self) -> str:
        """What tells callers apart. Two people may have one name, and a person that of a token."""
        return f"token:{self.name}" if self.subject is None else f"subject:{self.subject}"

    def may_use(self, source: str) -> bool:
        return self.sources is None or source in self.sources


LOCAL_CALLER = Caller("local")


@dataclass(frozen=True)
class Token:
    secret: str = field(repr=False)
    caller: Caller


@dataclass(frozen=True)
class Grant:
    """What those may do who sign in with certain claims."""

    when: tuple[tuple[str, str], ...]  # Claims, and the value that each must hold.
    caller: Caller  # Its role and settings may name claims, as {tenant}.


@dataclass(frozen=True)
class Provider:
    """The identity provider whose access tokens are accepted."""

    issuer: str
    audience: str
    url: str  # Where clients reach this server.
    scopes: tuple[str, ...] = ()  # Those that clients are told to ask for.


@dataclass(frozen=True)
class Http:
    host: str
    port: int
    tokens: tuple[Token, ...] = ()
    grants: tuple[Grant, ...] = ()
    needs_token: bool = False  # It has a token or a grant, or had one before a reload.

    @property
    def callers(self) -> list[Caller]:
        """Every kind of caller that the configuration admits."""
        return [token.caller for token in self.tokens] + [grant.caller for grant in self.grants]


@dataclass(frozen=True)
class Settings:
    options: Options
    sources: tuple[SourceSettings, ...] = ()
    queries: tuple[SavedQuery, ...] = ()
    file_resources: tuple[FileResource, ...] = ()
    http: Http | None = None
    provider: Provider | None = None
    callers: tuple[Caller, ...] = ()  # Those that the configuration names, with or without --http.
    notes: tuple[Note, ...] = ()  # Those of the config file.

    @property
    def is_deferred(self) -> bool:
        """Whether the server starts with no database, and a model names one."""
        return not self.sources and not self.http
