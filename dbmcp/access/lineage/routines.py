"""The one rule for routines, which views, triggers and a caller's own statements all follow.

A call may read a secret if the routine, or one that it calls at any depth, reads it or cannot be looked into.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from sqlglot import exp

from dbmcp.access.lineage.schema import Schema
from dbmcp.access.lineage.text import CallSite, Text, first_word
from dbmcp.engine.definitions import Routine, Signature
from dbmcp.sql.classify import first_match
from dbmcp.sql.names import RESERVED
from dbmcp.sql.vouched import is_vouched

_NO_ROUTINES = RESERVED | {"over", "filter", "now", "lateral", "conflict", "some", "varchar", "numeric", "decimal"}


class Body(NamedTuple):
    """A routine, with its text ready to be read."""

    routine: Routine
    text: Text


class Secret(NamedTuple):
    """What a routine may not read: the masked columns, or the hidden tables."""

    is_read_by: Callable[[Text], bool]  # By the body's own statements.
    is_spelled_in: Callable[[Text], bool]  # Its table's name stands in the text, be it inside a string.


class Routines:
    """Names are in lower case. Routines of one name count as one, unless a signature rules one out for a call."""

    def __init__(self, schema: Schema, vouched: Sequence[str] = ()) -> None:
        self._schema = schema
        self._vouched = vouched
        self._definitions = schema.definitions
        self.bodies: dict[str, list[Body]] = defaultdict(list)
        for routine in self._definitions.routines:
            text = Text(routine.body, schema.rules, schemas=routine.schemas)
            self.bodies[routine.name.lower()].append(Body(routine, text))
        self._operators = [routine.name for routine in self._definitions.routines if routine.kind == "operator"]
        self._casts = {routine.name.lower() for routine in self._definitions.routines if routine.kind == "cast"}
        self._first_words = {first_word(name) for name in self.bodies}

    def may_be_called_in(self, text: Text) -> bool:
        """A quick test that spares most texts the lexer. False only if the text calls no routine."""
        if self._operators or "" in self._first_words:
            return True
        if not self._first_words.isdisjoint(text.words):
            return True
        return bool(first_match(self._definitions.query_functions, list(text.words)))

    def called_by(self, text: Text) -> set[str]:
        """The known routines that the text itself may call."""
        if not self.bodies:
            return set()
        names = {*text.calls, *self.without_brackets(text), *(text.cast_types & self._casts)}
        names.update(operator for operator in self._operators if operator in text.symbols)
        return names & self.bodies.keys()

    def without_brackets(self, text: Text) -> set[str]:
        """The names that may be calls though no bracket follows, as they are no table's and no column's."""
        names = set(text.sources)
        if self._definitions.bare_calls:
            names |= text.names
        elif self._schema.rules.dotted_calls:
            names |= text.after_dots
        names -= {table.name.lower() for table in self._schema.named(names)}
        return names - self._schema.column_names(text.names) if names else names

    def possibly_new(self, statement: Text) -> set[str]:
        """How the routines that a statement may call would be spelled, if they are newer than this snapshot."""
        names = statement.calls.keys() | (self.without_brackets(statement) - statement.sources)
        names = {name for name in names - _NO_ROUTINES if name.upper() not in exp.FUNCTION_BY_NAME}
        written = {token.name for token in statement.tokens if token.name.lower() in names} if names else set()
        return {spelling for name in written for spelling in (name, name.lower(), name.upper())}

    def reached(self, names: Iterable[str]) -> list[Body]:
        """The routines of these names, and those that they may call, at any depth."""
        known = [name for name in names if name in self.bodies]
        for name in known:  # The list grows meanwhile.
            for body in self.bodies[name]:
                known += self.called_by(body.text).difference(known)
        return [body for name in known for body in self.bodies[name]]

    def suspects(self, text: Text, secret: Secret, *, only_if_spelled: bool = False) -> set[str]:
        """What the text calls that may read the secret.

        With `only_if_spelled`, a routine that cannot be looked into counts only if it spells the secret's table.
        """
        may_read = partial(self.may_read, secret=secret, caller=text, only_if_spelled=only_if_spelled)
        found = set(filter(may_read, self.called_by(text)))
        functions = self._query_functions(text)
        if functions and secret.is_spelled_in(text):
            found |= functions
        return found

    def may_read(self, name: str, secret: Secret, caller: Text | None = None, *, only_if_spelled: bool = False) -> bool:
        """Whether a routine of that name may read the secret. With a `caller`, only those that it may mean count."""
        for text in self._texts_run(name, caller):
            if self._is_opaque(text) and (not only_if_spelled or secret.is_spelled_in(text)):
                return True
            if secret.is_read_by(text):
                return True
        return False

    def _texts_run(self, name: str, caller: Text | None) -> Iterator[Text]:
        """The bodies that a call may run, at any depth."""
        texts = self._overloads(name, caller)
        for text in texts:  # The list grows meanwhile.
            yield text
            for called in self.called_by(text):
                texts += [each for each in self._overloads(called, text) if each not in texts]

    def _overloads(self, name: str, caller: Text | None) -> list[Text]:
        """The bodies of that name that the caller may mean. The types of its arguments are not known."""
        bodies = self.bodies.get(name, [])
        signatures = [body.routine.signature for body in bodies if body.routine.signature]
        sites = caller.call_sites(name) if caller and signatures else set()
        if self._vouched:
            bodies = self._unvouched(bodies, name, caller)
        if not sites:
            return [body.text for body in bodies]
        schemas = {signature.schema.lower() for signature in signatures}
        return [text for routine, text in bodies if any(_fits(site, routine.signature, schemas) for site in sites)]

    def _unvouched(self, bodies: list[Body], name: str, caller: Text | None) -> list[Body]:
        """None are left if each call means a vouched one, whatever namesakes other schemas have."""
        rules = self._schema.rules
        left = [body for body in bodies if not is_vouched(self._vouched, _schema_of(body.routine), name, rules)]
        vouched_in = {_schema_of(body.routine).lower() for body in bodies if body not in left}
        if not caller or not (sites := caller.call_sites(name)):
            return left
        home = next(iter(caller.schemas), self._schema.home).lower()
        has_overloads = any(body.routine.signature for body in bodies)  # A bare name may then mean any schema's.
        return [] if not has_overloads and {site.qualifier or home for site in sites} <= vouched_in else left

    def unknown(self, text: Text) -> set[str]:
        """The routines that stored SQL calls, and of which the login is shown nothing. They may read anything."""
        form = self._definitions.unlisted_calls
        if not form:
            return set()
        names = text.calls_written(form) - self.bodies.keys()
        return {name for name in names if not self.is_built_in(name)}

    def is_built_in(self, name: str) -> bool:
        return bool(first_match(self._definitions.built_in, [name]))

    def _query_functions(self, text: Text) -> set[str]:
        return {name for name in text.calls if first_match(self._definitions.query_functions, [name])}

    def _may_quote_rows(self, qualifier: str, name: str) -> bool:
        """Whether it is a system table that does more than describe the schema, as statistics and logs do."""
        harmless = self._definitions.schema_tables
        written = f"{qualifier}.{name}"
        if not harmless or first_match(harmless, [written.lstrip(".")]):
            return False
        return bool(first_match(self._schema.rules.system_tables, [written]))

    def _is_opaque(self, body: Text) -> bool:
        if not body.tokens or body.runs_a_string or self._query_functions(body):
            return True
        if any(self._may_quote_rows(*name) for name in body.tables_after_from):
            return True
        # Unlike a view, a body is kept as it was typed, so its quotes tell nothing.
        return self._definitions.unlisted_calls != "quoted" and bool(self.unknown(body))


def _schema_of(routine: Routine) -> str:
    return routine.signature.schema if routine.signature else next(iter(routine.schemas), "")


def _fits(site: CallSite, signature: Signature | None, schemas: Collection[str]) -> bool:
    """A qualifier that is none of the namesakes' `schemas` rules out nothing, as the engine may cut a long name."""
    if signature is None:
        return True
    if site.qualifier in schemas and site.qualifier != signature.schema.lower():
        return False
    if site.argument_count is None or signature.argument_counts is None:
        return True
    return site.argument_count in signature.argument_counts
