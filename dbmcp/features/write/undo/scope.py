"""Works out, before a write runs, whether its rows could be put back exactly."""

import re
from collections.abc import Sequence

from dbmcp.catalog.model import TableKey
from dbmcp.engine.changes.contract import Code, LiveRelation, NotCaptured
from dbmcp.engine.changes.model import Layout, WriteScope
from dbmcp.features.write.reversibility import obstacle_in_reach
from dbmcp.features.write.scope import ScopeReader
from dbmcp.features.write.side_effects import Reach, Step
from dbmcp.features.write.undo.own_row import pinned_columns
from dbmcp.sql.bodies import statement_actions
from dbmcp.sql.lexer import tokenize
from dbmcp.sql.statements import Statement
from dbmcp.sql.write_parts import WriteParts
from dbmcp.sql.writes import Write

_INVERSE = {"INSERT": "DELETE", "UPDATE": "UPDATE", "DELETE": "INSERT"}
_ROWID_NAMES = frozenset({"rowid", "_rowid_", "oid"})  # What some engines also call a key that is an integer.


class UndoScope(ScopeReader):
    """Also refuses a write whose rows could not be put back."""

    def masked_tables_set_by(self, statement: Statement) -> list[TableKey] | None:
        """Those in which it may give a masked column a value of its own choice. None if they are not known."""
        reach = self._tracer.reach(statement, with_every_cascade=False)
        if reach.unread or reach.unfound:
            return None
        return [step.key for step in reach.steps if self._sets_masked(step)]

    def _sets_masked(self, step: Step) -> bool:
        if not step.is_write or step.event == "DELETE" or step.relation.table.type == "view":
            return False
        masked = {name.lower() for name in self.masked(self.layout(step.relation))}
        if step.event == "UPDATE" and step.columns is not None:
            masked &= step.columns
        return bool(masked)

    def needs_rehearsal(self, scope: WriteScope) -> bool:
        """Whether its undo would fire a trigger that may give a row another key, or drop it."""
        for layout, events in scope.events.items():
            sets_key = not layout.among(scope.assigned).isdisjoint(layout.key)
            fired = [_INVERSE[event] for event in events if event in _INVERSE and (event != "UPDATE" or sets_key)]
            if any(self._may_move_row(layout, each) for event in fired for each in self.triggers(layout, event)):
                return True
        return False

    def _may_move_row(self, layout: Layout, trigger: Code) -> bool:
        if trigger.body is None:  # Whatever it writes in a rehearsal must be rolled back.
            return not self._tracer.has_irreversible_tables()
        if not trigger.body:
            return "INSERT" in trigger.events
        keys = "|".join(re.escape(layout.fields[place].name) for place in layout.key)
        assigned = rf"(?<!where )(?<!and )(?<!\w)({keys})\W?\s*:?=|\binto\b[^;]*\bnew\b|\bnew\s*:?="
        skipped = r"\braise\s*\(\s*ignore"
        return trigger.diverts or bool(re.search(f"{assigned}|{skipped}", trigger.body, re.IGNORECASE))

    def scope(self, statement: Statement) -> WriteScope:
        """Every table that the statement can change. Raises NotCaptured."""
        actions = statement_actions(statement)
        parts = WriteParts(statement) if statement.verdict.writes_at else None
        writes = self._exact_writes(actions.writes, parts) if parts else []
        cascades = any(map(self._may_cascade, writes))
        reach = self._tracer.reach_of(actions._replace(writes=writes), self._rules, follows_cascades=cascades)
        scope = self._scope_of(parts, writes, reach, reach.steps)
        if cascades:
            scope.links = self._acting_links(scope, reach.steps)
        scope.may_read_views = not scope.is_direct or _reads_other_tables(statement, parts)
        self._check(statement, reach, scope)
        return scope

    def _may_cascade(self, write: Write) -> bool:
        """Looking for foreign keys takes longer than most writes."""
        if not (layout := self.find(write.table)):
            return True
        if "DELETE" in write.events or not layout.may_be_referred_to:
            return layout.may_be_referred_to
        has_triggers = any(self.triggers(layout, event) for event in write.events)
        is_anchor_set = "UPDATE" in write.events and not layout.indexed.isdisjoint(layout.among(write.columns))
        return is_anchor_set or (has_triggers and self._recorder.follows_own_row_updates)

    def _check(self, statement: Statement, reach: Reach, scope: WriteScope) -> None:
        if reason := obstacle_in_reach(statement, reach, self._tracer, self.view):
            raise NotCaptured(f"{reason}.")
        for step in reach.steps:
            self.check_triggers(step.relation, [step.event] if step.fires_triggers else [], "It fires")
        for step in reach.steps:
            self.check_triggers(step.relation, [_INVERSE.get(step.event, "")], "Putting its rows back would fire")
        if unread := self._unwatched_code(reach):
            raise NotCaptured(f"What {self.view.code(unread[0])} writes cannot be read.")
        if reach.calls_writer or reach.unfound:
            raise NotCaptured("It calls a function that writes.")
        for layout in scope.events:
            self._check_table(layout, scope)

    def _unwatched_code(self, reach: Reach) -> list[str]:
        """The labels of the code that can be neither read nor watched."""
        watched = {each.label for step in reach.steps for each in step.relation.triggers if self._is_watched(each)}
        return [label for label in reach.unread if label not in watched]

    def _check_table(self, layout: Layout, scope: WriteScope) -> None:
        if layout.obstacle:
            raise NotCaptured(f"It writes {self.name(layout)}, which {layout.obstacle}.")
        if layout in scope.named and not layout.key:
            raise NotCaptured(f"It writes {self.name(layout)}, which has no key by which a row is found again.")

    def _is_watched(self, trigger: Code) -> bool:
        return trigger.body is None and self._recorder.watches_unread_triggers

    def check_triggers(self, relation: LiveRelation, events: Sequence[str], lead: str) -> None:
        """What a trigger writes could be recorded, but it would write again when the rows are put back."""
        for trigger in relation.triggers:
            if set(events).isdisjoint(trigger.events) or self._is_watched(trigger):
                continue
            reach, label = self._tracer.writes_of(trigger, self._rules), self.view.code(trigger.label)
            if reach.unread or reach.escaping or trigger.label.startswith("rule "):
                raise NotCaptured(f"{lead} {label}, whose effects cannot be followed.")
            if reach.unfound or (reach.steps and not self._sets_own_row(relation, trigger, reach)):
                raise NotCaptured(f"{lead} {label}, which writes.")

    def _sets_own_row(self, relation: LiveRelation, trigger: Code, reach: Reach) -> bool:
        """Where a trigger cannot assign to its row, it says `UPDATE t SET updated_at = ... WHERE id = NEW.id`."""
        is_own_table = all(step.key == relation.table.key and step.event == "UPDATE" for step in reach.steps)
        if not self._recorder.follows_own_row_updates or not is_own_table or "DELETE" in trigger.events:
            return False
        layout = self.layout(relation)
        updates = list(pinned_columns(tokenize(trigger.body or "", self._rules.lexicon)))
        if len(updates) < len(reach.steps):
            return False
        keys = _unique_keys(layout)
        return all(any(key <= pinned for key in keys) for pinned in updates)


def _unique_keys(layout: Layout) -> list[set[str]]:
    """Each set of names, in lower case, that picks one row."""
    keys = [{layout.fields[place].name.lower() for place in key} for key in (layout.key, *layout.unique) if key]
    return keys + [{name} for name in _ROWID_NAMES if not layout.places([name])]


def _reads_other_tables(statement: Statement, parts: WriteParts | None) -> bool:
    if parts and parts.verb == "update" and parts.is_joined:
        return True
    keys = [token.key for token in statement.tokens]
    has_own_from = statement.verdict.verb == "delete"
    return keys.count("from") > has_own_from or not {"join", "using", "table"}.isdisjoint(keys)
