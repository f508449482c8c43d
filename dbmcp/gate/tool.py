"""What a tool declares about itself. The registry and the dispatcher go by this alone, and know no tool by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from dbmcp.engine.abilities import gives
from dbmcp.engine.driver import Driver, SqlDriver
from dbmcp.errors import InvalidArgument, did_you_mean
from dbmcp.gate.arguments import Argument
from dbmcp.gate.request import Answer, Request
from dbmcp.results.store import ResultStore
from dbmcp.settings.model import Caller, Settings
from dbmcp.settings.modes import Mode
from dbmcp.sources.source import Source
from dbmcp.sources.sources import Sources

_CLIENTS_OWN = "toolCallId"  # Some clients add it to the arguments of every call, and the model cannot stop them.


class Image(NamedTuple):
    data: bytes
    mime_type: str


class Illustrated(NamedTuple):
    """An answer with pictures or a file, which follow it as content blocks of their own."""

    answer: Answer
    images: Sequence[Image] = ()
    export: Path | None = None  # A caller on another machine gets a link to it.


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    arguments: Sequence[Argument]
    run: Callable[[Request], Answer | Illustrated]
    serves: type = SqlDriver  # The kind of driver that a source must have.
    uses: Callable[..., object] | None = None  # An optional method that the driver must give.
    needs: Mode = Mode.READONLY
    changes: Literal["nothing", "data", "files", "connection"] = "nothing"
    overwrites: bool = False  # Whether it may replace what a file holds.
    is_enabled: Callable[[Settings, Caller], bool] = lambda settings, caller: True
    # Makes the source that it runs on, from its arguments. If the call succeeds, the server switches to that source.
    opens_source: Callable[[Mapping[str, Any], Sources, Settings], Source] | None = None
    is_offered: Callable[[], bool] = lambda: True  # One that is not can be called, and says what to install.
    # Gives the source that it runs on, for a tool that reads no one database.
    own_source: Callable[[Mapping[str, Any], Caller, Sources, Settings, ResultStore[Any]], Source] | None = None
    takes_result: bool = False  # With the argument `result`, it runs on the source of that kept result.
    takes_other: bool = False  # It also reads the source that `other` names, and is offered only where there are two.
    # Answers for all sources at once, where there are several and the call names none.
    across_sources: Callable[[Sequence[Source], Caller], Answer] | None = None
    source: str | None = None  # The one source that a saved query belongs to.
    sql: str | None = None  # A saved query's text.
    page_uri: str | None = None  # The resource that shows its result, in a client that has MCP Apps.
    # Gives the tool as it is under a server's settings, for one whose arguments depend on them.
    adapt: Callable[["Tool", Settings], "Tool"] = lambda tool, settings: tool
    # Whether a call with these arguments only reads, though the tool can change data.
    only_looks: Callable[[Mapping[str, Any]], bool] = lambda arguments: False

    def applies_to(self, driver: Driver) -> bool:
        return isinstance(driver, self.serves) and (self.uses is None or gives(driver, self.uses))

    def input_schema(self) -> dict[str, Any]:
        listed = [argument for argument in self.arguments if argument.listed]
        schema = {"type": "object", "properties": {argument.name: argument.schema() for argument in listed}}
        required = [argument.name for argument in listed if argument.required]
        return schema | ({"required": required} if required else {})

    def read_arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every argument of the tool; one that was left out has its default."""
        for name in given:
            if name not in self._defaults and name != _CLIENTS_OWN:
                raise self._unknown(name)
        values = dict(self._defaults)
        for argument in self.arguments:
            value = given.get(argument.name)
            if value is not None and not argument.is_blank(value):
                values[argument.name] = argument.read(value)
            elif argument.required:
                raise InvalidArgument(f"{self.name} needs the argument {argument.name}.", argument.description)
        return values

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        return {argument.name: argument.default for argument in self.arguments}

    def _unknown(self, name: str) -> InvalidArgument:
        listed = [argument.name for argument in self.arguments if argument.listed]
        takes = f"It takes: {', '.join(listed)}." if listed else "It takes none."
        hint = f"{did_you_mean(name, listed)} {takes}".strip()
        return InvalidArgument(f"{self.name} has no argument {name[:100]}.", hint)
