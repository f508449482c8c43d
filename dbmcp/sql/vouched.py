"""--allow-routines: a call of a routine that the owner vouches for needs less than full mode."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from dbmcp.settings.modes import Mode
from dbmcp.sql.classify import first_match
from dbmcp.sql.rules import Rules, Token

_CONSTANT_KINDS = ("number", "string", "placeholder")
_BESIDE_CONSTANTS = frozenset({",", "=", "-", "+", "null", "true", "false", "default", "n"})


class Vouched(NamedTuple):
    """The routines of --allow-routines, for one call of a tool."""

    globs: Sequence[str]
    needs: Mode  # What a call of one of them needs here.
    search_path: Callable[[], Sequence[str]] = tuple

    def covers(self, name: Sequence[str], rules: Rules) -> bool:
        """A bare name is a schema's only if no other schema of the users' is searched."""
        if len(name) > 2:
            return False
        schema, routine = ["", *name][-2:]
        if is_vouched(self.globs, schema, routine, rules):
            return True
        if schema or not any("." in glob for glob in self.globs):
            return False
        searched = [each for each in self.search_path() if not first_match(rules.system_tables, [f"{each}.{routine}"])]
        return bool(searched) and all(is_vouched(self.globs, each, routine, rules) for each in searched)


class ProcedureCall(NamedTuple):
    name: Sequence[str]
    arguments: Sequence[Token]


def is_vouched(globs: Sequence[str], schema: str, name: str, rules: Rules) -> bool:
    """No wildcard reaches the engine's own routines, as some of those run any SQL."""
    qualified = f"{schema}.{name}".lower()
    is_system = first_match(rules.system_tables, [qualified]) or first_match(rules.system_routines, [name])
    for glob in map(_bare, globs):
        spelled = qualified if "." in glob else name.lower()
        if spelled == glob or (not is_system and fnmatchcase(spelled, glob)):
            return True
    return False


def _bare(glob: str) -> str:
    return re.sub('["`]', "", glob).lower()


@lru_cache(maxsize=64)
def without_privilege(rules: Rules, globs: tuple[str, ...]) -> Rules:
    """The rules, under which the privileged functions that the owner has named in full are like any other."""
    named = [name for glob in globs if first_match(rules.privileged_functions, [name := _bare(glob).split(".")[-1]])]
    if not named:
        return rules
    spared = "|".join(map(re.escape, named))
    return replace(rules, privileged_functions=rf"(?!(?:{spared})\Z)(?:{rules.privileged_functions})")


def procedure_call(tokens: Sequence[Token], rules: Rules) -> ProcedureCall | None:
    """None unless the statement is one call of a named procedure, and nothing else."""
    keys = [token.key for token in tokens]
    verb = next((words for words in map(str.split, rules.call_phrases) if keys[: len(words)] == words), None)
    if not verb or "/*!" in keys:
        return None
    name, rest = _split_name(tokens[len(verb) :])
    if not name:
        return None
    if _is_one_bracket(rest):
        return ProcedureCall(name, rest[1:-1])
    return ProcedureCall(name, rest) if all(map(_is_constant, rest)) else None


def _split_name(tokens: Sequence[Token]) -> tuple[list[str], Sequence[Token]]:
    name: list[str] = []
    for place in range(0, len(tokens), 2):
        token = tokens[place]
        if token.kind not in ("word", "quoted") or token.name.startswith(("@", "#")):
            break
        name.append(token.name)
        if [each.key for each in tokens[place + 1 : place + 2]] != ["."]:
            return name, tokens[place + 1 :]
    return [], ()


def _is_one_bracket(tokens: Sequence[Token]) -> bool:
    if not tokens or tokens[0].key != "(":
        return False
    depth = 0
    for place, token in enumerate(tokens):
        depth += (token.key == "(") - (token.key == ")")
        if not depth:
            return place == len(tokens) - 1
    return False


def _is_constant(token: Token) -> bool:
    """Where no bracket ends the arguments, any other word could begin another statement."""
    return token.kind in _CONSTANT_KINDS or token.key in _BESIDE_CONSTANTS or token.key.startswith("@")
