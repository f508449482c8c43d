"""Which tables a write reaches, by itself and through cascades, triggers and routines, and whether it can be undone."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from dbmcp.catalog.model import ForeignKey, Table, TableKey
from dbmcp.engine.changes.contract import Code, LiveRelation, Relations, Wanted
from dbmcp.errors import DbmcpError
from dbmcp.sql.bodies import Actions, body_actions, most_listed_rows, sources, statement_actions
from dbmcp.sql.lexer import tokenize
from dbmcp.sql.rules import Rules, Token
from dbmcp.sql.statements import Statement
from dbmcp.sql.views import columns_behind
from dbmcp.sql.write_parts import WriteParts
from dbmcp.sql.writes import Write

_MAX_STEPS = 500
_DDL_OR_DYNAMIC = re.compile(r"(?i)\b(drop|truncate|alter|execute)\b")
_ACTING = ("CASCADE", "SET NULL", "SET DEFAULT", "UNKNOWN")
ROWID_NAMES = frozenset({"rowid", "_rowid_", "_rowid", "oid"})  # What some engines also call an integer key.

Route = tuple[TableKey, str]  # A table, and through what it is reached.


class Step(NamedTuple):
    """One way in which a table is written."""

    relation: LiveRelation
    event: str  # INSERT, UPDATE, DELETE, TRUNCATE or DROP.
    columns: frozenset[str] | None = None  # Those that an UPDATE sets, in lower case, where they are known.
    via: str = ""  # Empty for a table that the statement names.
    is_own: bool = True  # Its rows are the statement's own, or are written in their place.
    fires_triggers: bool = True
    is_write: bool = True  # False for a table that is only joined, and for a trigger that writes no table.
    foreign_key: ForeignKey | None = None  # Through which it is reached, if it is a cascade.

    @property
    def key(self) -> TableKey:
        return self.relation.table.key

    @property
    def route(self) -> Route:
        return self.key, self.via

    @property
    def is_named(self) -> bool:
        """The statement names its table, or a view of it."""
        return not self.via or (self.is_own and self.via.startswith("view "))

    @property
    def is_by_code(self) -> bool:
        return self.is_write and not self.is_named and not self.foreign_key

    def may_set(self, names: Sequence[str]) -> bool:
        if self.columns is None or not self.columns.isdisjoint(ROWID_NAMES):
            return True
        return not self.columns.isdisjoint(map(str.lower, names))

    def follows(self, parent: "Step") -> bool:
        """Whether it is a cascade that the other step sets off."""
        key = self.foreign_key
        if not key or key.target != parent.key or not self.via.startswith(f"ON {parent.event} "):
            return False
        return parent.event == "DELETE" or parent.may_set(key.references)


@dataclass
class Reach:
    steps: list[Step] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # What runs and cannot be followed, such as "trigger audit".
    escaping: list[str] = field(default_factory=list)  # What runs outside the transaction.
    unfound: list[str] = field(default_factory=list)  # Tables that code writes, and that the login cannot see.
    diverts: bool = False  # A trigger or a rule can write other rows in place of the statement's own.
    calls_writer: bool = False  # The statement itself calls a function that may write.
    is_vouched: bool = False  # Only routines of --allow-routines write, so hidden tables are their affair.
    has_code: bool = False  # It runs a trigger or a routine, if only one that seems to write nothing.
    may_run_ddl: bool = False  # Some of that code does, or cannot be read.
    most_listed_rows: int = 1  # That one INSERT with VALUES adds, in the code that could be read.
    replacing: set[TableKey] = field(default_factory=set)  # Tables in which a conflict deletes rows.

    @property
    def cascades(self) -> list[Step]:
        """Each foreign key once for each event that it acts on."""
        steps = {(step.route, repr(step.foreign_key)): step for step in self.steps if step.foreign_key}
        return list(steps.values())

    @property
    def has_unseen_code(self) -> bool:
        return bool(self.unread or self.unfound) or any(step.relation.may_hide_triggers for step in self.steps)

    @property
    def code_may_write(self) -> bool:
        return self.has_unseen_code or any(step.is_by_code for step in self.steps)

    @property
    def may_run_code(self) -> bool:
        return self.has_code or self.has_unseen_code

    @property
    def goes_further(self) -> bool:
        """Whether it may change more than the rows that the statement selects or offers."""
        return self.may_run_code or bool(self.replacing) or any(step.via for step in self.steps)


def _triggers_fired_by(step: Step) -> list[Code]:
    if not step.fires_triggers:
        return []
    return [trigger for trigger in step.relation.triggers if step.event in trigger.events]


def _cascade_of(event: str, action: str) -> tuple[str, str]:
    """The event that a foreign key's action causes in its own table, and the name of that route."""
    caused = event if action == "CASCADE" else "UPDATE"
    via = "TRUNCATE CASCADE" if event == "TRUNCATE" else f"ON {event} {action}"
    return caused, via


def _called(actions: Actions) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*actions.functions, *actions.procedures]))


def _action_of(key: ForeignKey, event: str, step: Step) -> str:
    """What the foreign key does when the step's table meets the event. Empty if it leaves its own rows alone."""
    # A TRUNCATE without CASCADE fails, unless it names these tables too.
    action = {"DELETE": key.on_delete, "UPDATE": key.on_update, "TRUNCATE": "CASCADE"}.get(event, "").upper()
    if action not in _ACTING or not key.enforced:
        return ""
    if event == "UPDATE" and not step.may_set(key.references):
        return ""
    return action


class Tracer:
    """Asks a driver about each name once, until DDL has run."""

    def __init__(self, source: Relations, *, sees_every_schema: bool, wanted: Wanted | None = None) -> None:
        """`wanted` is what will be asked of the tables that a write names. With None, nothing is asked for ahead."""
        self._wanted = wanted
        self.source = source
        self.sees_every_schema = sees_every_schema
        self.forget()

    def forget(self) -> None:
        self.source.forget()
        self.relation = cache(self.source.relation)
        self.routines = cache(self.source.routines)
        self.has_irreversible_tables = cache(self.source.has_irreversible_tables)
        self._referrers: dict[TableKey, Sequence[tuple[TableKey, ForeignKey]]] = {}
        self._tables: dict[TableKey, Table] = {}

    def look_ahead(self, actions: Actions, *, follows_cascades: bool) -> None:
        if self._wanted is None:
            return
        wanted = self._wanted
        if all(set(write.events) == {"INSERT"} for write in actions.writes):
            wanted &= ~Wanted.COLUMNS
        elif follows_cascades:
            wanted |= Wanted.REFERRERS
        self.source.look_ahead([write.table for write in actions.writes], _called(actions), wanted)

    def look_ahead_at_cascades(self, tables: Sequence[TableKey]) -> None:
        if self._wanted is not None:
            self.source.look_ahead(tables, (), Wanted.REFERRERS | (self._wanted & Wanted.COLUMNS))

    def referrers(self, relation: LiveRelation) -> Sequence[tuple[TableKey, ForeignKey]]:
        if relation.table.key not in self._referrers:
            self._referrers[relation.table.key] = self.source.referrers(relation)
        return self._referrers[relation.table.key]

    def columns(self, relation: LiveRelation) -> Table:
        """The table with its columns and its primary key."""
        if relation.table.key not in self._tables:
            self._tables[relation.table.key] = self.source.with_columns(relation)
        return self._tables[relation.table.key]

    def find(self, name: Sequence[str], schemas: Sequence[str] = ()) -> LiveRelation | None:
        names = [(schema, *name) for schema in schemas if len(name) == 1] + [tuple(name)]
        return next(filter(None, map(self.relation, names)), None)

    def reach(self, statement: Statement, *, with_every_cascade: bool) -> Reach:
        """Without `with_every_cascade`, those are left out that can lead to no trigger."""
        follows_cascades = with_every_cascade or self.source.cascades_fire_triggers
        actions = statement_actions(statement)
        self.look_ahead(actions, follows_cascades=follows_cascades)
        if self.source.writes_joined_tables and any(write.is_joined for write in actions.writes):
            actions = actions._replace(writes=self._among_joined(statement, actions.writes))
        return self.reach_of(actions, statement.rules, follows_cascades=follows_cascades)

    def _among_joined(self, statement: Statement, writes: Sequence[Write]) -> Sequence[Write]:
        """The guard lists each table that could be the written one."""
        parts = WriteParts(statement)
        targets = parts.changed_sources(self._column_names) if parts.is_plain else []
        written = {target.name[-1].lower() for target in targets}
        if not written or not all(self.find(target.name) for target in targets):
            return writes
        return [write._replace(is_only_read=write.table[-1].lower() not in written) for write in writes]

    def _column_names(self, name: Sequence[str]) -> set[str]:
        relation = self.find(name)
        return {column.name.lower() for column in self.columns(relation).columns} if relation else set()

    def reach_of(self, actions: Actions, rules: Rules, *, follows_cascades: bool) -> Reach:
        return _Walk(self, rules, follows_cascades).run(actions)

    def writes_of(self, code: Code, rules: Rules) -> Reach:
        """What a trigger writes, itself and through the routines that it calls."""
        return _Walk(self, rules, follows_cascades=False).run_code(code)


class _Walk:
    def __init__(self, tracer: Tracer, rules: Rules, follows_cascades: bool) -> None:
        self._tracer = tracer
        self._rules = rules
        self._follows_cascades = follows_cascades
        self._reach = Reach()
        self._seen: set[object] = set()

    def run_code(self, code: Code) -> Reach:
        self._follow_code(code, code.label, is_own=False)
        return self._reach

    def run(self, actions: Actions) -> Reach:
        reach = self._reach
        for write in actions.writes:
            self._add(write, (), "", is_own=True)
        named = len(reach.steps)
        self._follow_calls(actions, "", is_own=False)
        reach.calls_writer = len(reach.steps) > named or bool(reach.unread)
        for number, step in enumerate(reach.steps):  # The list grows meanwhile.
            if number == _MAX_STEPS:
                reach.unread.append("the rest of a very long chain of triggers and cascades")
                break
            self._follow(step)
        return reach

    def _is_new(self, *what: object) -> bool:
        is_new = what not in self._seen
        self._seen.add(what)
        return is_new

    def _add(self, write: Write, schemas: Sequence[str], via: str, *, is_own: bool) -> None:
        if write.is_joined and not self._tracer.source.writes_joined_tables:
            return
        if relation := self._tracer.find(write.table, schemas):
            self._add_steps(write, relation, via, is_own=is_own)
            return
        may_be_in_unseen_schema = len(write.table) > 1 and not self._tracer.sees_every_schema
        if not write.doubtful and (via or may_be_in_unseen_schema):
            self._reach.unfound.append(".".join(write.table))

    def _add_steps(self, write: Write, relation: LiveRelation, via: str, *, is_own: bool) -> None:
        events = list(write.events)
        if write.replaces or (relation.replaces and {"INSERT", "UPDATE"}.intersection(events)):
            self._reach.replacing.add(relation.table.key)
            events = list(dict.fromkeys([*events, "DELETE"]))
        for event in events:
            step = Step(relation, event, write.columns, via, is_own, is_write=not write.is_only_read)
            self._reach.steps.append(step)

    def _follow(self, step: Step) -> None:
        if not step.is_write:
            return
        if not self._is_new(step.key, step.event, step.columns, step.is_own, step.fires_triggers):
            return
        if self._follows_cascades and step.event != "INSERT":
            self._follow_cascades(step)
        triggers = _triggers_fired_by(step)
        for trigger in triggers:
            self._follow_trigger(step, trigger)
        is_replaced = step.event == "DROP" or any(trigger.replaces for trigger in triggers)
        if step.relation.table.type == "view" and not is_replaced:
            self._follow_view(step)

    def _follow_cascades(self, step: Step) -> None:
        source = self._tracer.source
        event = "DELETE" if step.event == "DROP" and source.drop_deletes_rows else step.event
        referrers = [(table, key, _action_of(key, event, step)) for table, key in self._tracer.referrers(step.relation)]
        acting = [(table, key, action) for table, key, action in referrers if action]
        self._tracer.look_ahead_at_cascades([table for table, _, _ in acting])
        for table, key, action in acting:
            if relation := self._tracer.find(table):
                caused, via = _cascade_of(event, action)
                columns = frozenset(map(str.lower, key.columns))
                fires_triggers = source.cascades_fire_triggers
                self._reach.steps.append(Step(relation, caused, columns, via, False, fires_triggers, foreign_key=key))

    def _follow_trigger(self, step: Step, trigger: Code) -> None:
        reach, is_own = self._reach, step.is_own and trigger.diverts
        if not self._is_new(step.key, trigger.label, is_own):
            return
        steps, unread = len(reach.steps), len(reach.unread)
        self._follow_code(trigger, trigger.label, is_own=is_own)
        if len(reach.steps) > steps or len(reach.unread) > unread:
            reach.diverts |= is_own
        else:  # It still does something, if only to its own rows.
            reach.steps.append(step._replace(via=trigger.label, is_write=False, foreign_key=None))

    def _follow_view(self, step: Step) -> None:
        view = step.relation.table
        via = f"view {view.name}"
        tokens = self._tokens(step.relation.definition, via)
        bases = list(filter(None, map(self._tracer.find, sources(tokens, self._rules))))
        columns = None
        if step.event == "UPDATE" and step.columns and bases:
            own_names = [column.name for column in self._tracer.columns(step.relation).columns]
            columns = columns_behind(tokens, self._rules, own_names, step.columns)
        self._reach.steps += [Step(relation, step.event, columns, via, step.is_own) for relation in bases]
        if tokens and not bases:
            self._reach.unread.append(via)

    def _follow_code(self, code: Code, via: str, *, is_own: bool) -> None:
        self._reach.has_code = True
        self._reach.may_run_ddl |= code.body is None or bool(_DDL_OR_DYNAMIC.search(code.body))
        if code.escapes:
            self._reach.escaping.append(code.label)
        tokens = self._tokens(code.body, code.label)
        self._reach.most_listed_rows = max(self._reach.most_listed_rows, most_listed_rows(tokens))
        actions = body_actions(tokens, self._rules)
        if actions.is_dynamic:
            self._reach.unread.append(code.label)
        for write in actions.writes:
            self._add(write, code.schemas, via, is_own=is_own)
        self._follow_calls(actions, via, is_own=is_own)

    def _follow_calls(self, actions: Actions, via: str, *, is_own: bool) -> None:
        names = _called(actions)
        found = self._tracer.routines(names) if names else {}
        self._reach.unread += [f"procedure {name}" for name in actions.procedures if name not in found]
        for name, routines in found.items():
            for routine in routines if self._is_new(name, via, is_own) else ():
                self._follow_code(routine, via or routine.label, is_own=is_own)

    def _tokens(self, text: str | None, label: str) -> Sequence[Token]:
        try:
            if text is not None:
                return tokenize(text, self._rules.lexicon)
        except DbmcpError:
            pass
        self._reach.unread.append(label)
        return ()
