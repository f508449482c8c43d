"""Reads the options from flags and variables, with click."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from dbmcp.settings.option_kinds import Choice, File, Kind, Names, Number, Switch
from dbmcp.settings.options import OPTIONS, Option
from dbmcp.system.files import unfilled_variable

MAX_NUMBER = 2**31 - 1


class _Names(click.ParamType[str]):
    name = "a,b"
    envvar_list_splitter = ","

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return str(value)


class _Choice(click.Choice[str]):
    def __init__(self, *choices: str) -> None:
        super().__init__(choices, case_sensitive=False)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return super().convert(str(value).strip(), param, ctx)


class _Path(click.ParamType[Path]):
    name = "path"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        if not str(value).strip() or "\0" in str(value):
            self.fail("it is not a path.", param, ctx)
        path = os.path.expanduser(str(value).strip())
        if hint := unfilled_variable(path):  # Or else a folder of that very name would be made.
            self.fail(hint, param, ctx)
        return Path(path)


def _click_type(kind: Kind) -> click.ParamType[Any]:
    match kind:
        case Switch():
            return click.BOOL
        case Number():
            return click.IntRange(kind.least, MAX_NUMBER)
        case Choice():
            return _Choice(*kind.choices)
        case File():
            return _Path()
        case Names():
            return _Names()
    return click.STRING


class _Flag(click.Option):
    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        """Leaves out the aliases and a number's range, which would crowd out the explanation."""
        return f"{self.opts[0]} {self.metavar or ''}".strip(), self.help or ""


def _flag(option: Option) -> click.Option:
    default = f" Default: {option.shown_default}." if option.shown_default else ""
    return _Flag(
        [option.flag, *option.aliases, option.name],
        help=option.about + default,
        envvar=option.variable,
        type=_click_type(option.kind),
        metavar=option.kind.metavar or None,
        is_flag=isinstance(option.kind, Switch),
        multiple=isinstance(option.kind, Names),
    )


FLAGS: Mapping[str, click.Option] = {name: _flag(option) for name, option in OPTIONS.items()}
