"""Finds the driver for a connection string among the entry points of `dbmcp.drivers`."""

import logging
import os
from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from dbmcp.connstring.read import read_connection_string
from dbmcp.connstring.target import Target
from dbmcp.engine.driver import Driver
from dbmcp.errors import InvalidArgument, Refused, did_you_mean
from dbmcp.system import secrets
from dbmcp.system.files import unfilled_variable

log = logging.getLogger(__name__)


@cache
def driver_classes() -> list[type[Driver]]:
    classes: list[type[Driver]] = []
    for entry in sorted(entry_points(group="dbmcp.drivers"), key=lambda entry: entry.name):
        try:
            classes.append(entry.load())
        except Exception as error:
            log.warning("The driver %s cannot be loaded: %s", entry.name, error)
    return sorted(classes, key=lambda driver: driver.fallback)


@cache
def workspace_class() -> Any:
    """The driver on which query_results runs. No connection string leads to it."""
    (entry,) = entry_points(group="dbmcp.workspace")
    return entry.load()


def target_for(text: str) -> Target:
    """Reads a connection string in any form, with those of the installed drivers."""
    return read_connection_string(text, [driver.read_spelling for driver in driver_classes()])


def driver_for(target: Target, *, trusted: bool, database: str | None = None, folder: Path | None = None) -> Driver:
    """`database` overrides the target's, and a relative database file is relative to `folder`."""
    _remember(target)
    if folder and target.form == "path":
        target = replace(target, database=_in_folder(target.database, folder))
    driver_class = next((candidate for candidate in driver_classes() if candidate.claims(target)), None)
    if driver_class is None:
        raise _no_driver(target)
    if target.connect_args and not driver_class.takes_connect_args:
        raise InvalidArgument(
            f"connectArgs are for a SQLAlchemy dialect, and {driver_class.id} has a driver of its own.",
            "Put its options in the connection string.",
        )
    target = driver_class.normalise(target)
    _remember(target)
    if database is not None:
        target = replace(target, database=database)
    if not trusted:
        target = _with_safe_options(target, driver_class)
    driver = driver_class(target, trusted=trusted)
    if driver.file and (hint := unfilled_variable(os.path.expanduser(target.database))):
        raise InvalidArgument("The database's path holds a variable.", hint)
    if folder and driver.file:
        return driver_class(replace(target, database=_in_folder(target.database, folder)), trusted=trusted)
    return driver


def _no_driver(target: Target) -> InvalidArgument:
    schemes = sorted(driver.schemes[0] for driver in driver_classes() if driver.schemes)
    known = f"Use one of {', '.join(schemes)}, or install the engine's SQLAlchemy dialect."
    return InvalidArgument(
        f"No driver is installed for {target.scheme or 'a connection string with no DriverID'}.",
        f"{did_you_mean(target.scheme, schemes)} {known}".strip(),
    )


def _with_safe_options(target: Target, driver_class: type[Driver]) -> Target:
    """A model's target. An option that `--conn` would ignore is ignored here too, and never reaches the driver."""
    safe, others = driver_class.safe_options, driver_class.other_options
    target = target.without_tuning(safe.union(others or ()), lists_all=others is not None)
    for key in target.options:
        if key.lower() not in safe:
            shown = "after the password" if key == target.doubtful_key else key
            raise Refused(
                f"The connect tool may not set the option {shown}.",
                f"It may set: {', '.join(sorted(safe)) or 'none'}. For others, start with --conn.",
            )
    return target


def _remember(target: Target) -> None:
    for secret in target.secrets():
        secrets.remember(secret)


def _in_folder(path: str, folder: Path) -> str:
    return path if path == ":memory:" else str(folder / Path(os.path.expanduser(path)))
