"""Works out, before a write runs, which tables a recorder must follow, and how they can change."""

import re
from collections.abc import Iterable, Sequence

from dbmcp.access.view import CallerView
from dbmcp.catalog.model import ForeignKey, TableKey
from dbmcp.engine.changes.contract import Code, LiveRelation
from dbmcp.engine.changes.model import Layout, Link, WriteScope
from dbmcp.engine.changes.recorder import Recorder
from dbmcp.features.write.side_effects import ROWID_NAMES, Reach, Step, Tracer
from dbmcp.sql.bodies import statement_actions
from dbmcp.sql.rules import Rules
from dbmcp.sql.statements import Statement
from dbmcp.sql.write_parts import WriteParts
from dbmcp.sql.writes import Write

_LEAVES_CHILDREN = ("NO ACTION", "RESTRICT")
_SETS_NEW_VALUE = re.compile(r"(?i)\bnew\.\W?(\w+)\W?\s*:?=")


class ScopeReader:
    """Lasts for one transaction."""

    def __init__(self, recorder: Recorder, tracer: Tracer, rules: Rules, view: CallerView) -> None:
        self._recorder, self._tracer, self._rules, self.view = recorder, tracer, rules, view
        self._layouts: dict[TableKey, Layout] = {}
        self.relations: dict[Layout, LiveRelation] = {}

    def look_ahead(self, statement: Statement) -> None:
        self._tracer.look_ahead(statement_actions(statement), follows_cascades=False)

    def layout(self, relation: LiveRelation) -> Layout:
        if relation.table.key not in self._layouts:
            self._layouts[relation.table.key] = layout = self._recorder.layout(relation)
            self.relations[layout] = relation
        return self._layouts[relation.table.key]

    def find(self, name: Sequence[str]) -> Layout | None:
        relation = self._tracer.find(name)
        return self.layout(relation) if relation and relation.table.type != "view" else None

    def name(self, layout: Layout) -> str:
        return self.view.name(self.relations[layout]) or "another table"

    def masked(self, layout: Layout) -> set[str]:
        return set(self.view.stand_ins(self.relations[layout], [each.name for each in layout.fields]))

    def links(self, parents: Iterable[Layout], *, to_others_too: bool = False) -> list[Link]:
        """The foreign keys among these tables, and with `to_others_too` those that cascade to any other."""
        parents, links = list(parents), []
        tables = {layout.table for layout in parents}
        for parent in parents:
            for table, key in self._tracer.referrers(self.relations[parent]):
                actions = _actions(key)
                is_wanted = key.enforced and (table in tables or (to_others_too and any(actions)))
                if is_wanted and (child := self.find(table)):
                    references, columns = tuple(parent.places(key.references)), tuple(child.places(key.columns))
                    links.append(Link(parent, references, child, columns, *actions))
        return list(dict.fromkeys(links))

    def preview_scope(self, statement: Statement, parts: WriteParts, reach: Reach) -> WriteScope:
        """Only the tables that the statement itself writes."""
        writes = self._exact_writes(statement_actions(statement).writes, parts)
        named = {step.key for step in reach.steps if step.is_write and step.is_named}
        steps = [step for step in reach.steps if step.is_write and step.key in named]
        scope = self._scope_of(parts, writes, reach, steps)
        scope.is_for_undo = False
        scope.runs_compiled_code = False
        scope.has_late_triggers |= bool(reach.unread)
        if self._recorder.sees_triggers:  # It logs each change, and so needs the keys by which a row changes twice.
            scope.links = self._acting_links(scope, steps)
        return scope

    def _scope_of(
        self, parts: WriteParts | None, writes: Sequence[Write], reach: Reach, steps: Sequence[Step]
    ) -> WriteScope:
        has_view = any(step.is_write and step.relation.table.type == "view" for step in reach.steps)
        scope = WriteScope(is_direct=parts is not None and parts.is_plain and not has_view)
        for step in steps:
            if step.relation.table.type != "view":
                self._add(step, scope)
        self._add_targets(parts, scope)
        scope.assigned = _assigned_columns(writes, is_direct=scope.is_direct)
        return scope

    def _add_targets(self, parts: WriteParts | None, scope: WriteScope) -> None:
        """Where one statement can write several of the tables that it joins."""
        if not parts or not scope.is_direct:
            return
        if self._tracer.source.writes_joined_tables and parts.verb in ("update", "delete"):
            targets = parts.changed_sources(self._column_names)
            scope.targets = [(layout, target) for target in targets if (layout := self.find(target.name))]

    def _acting_links(self, scope: WriteScope, steps: Sequence[Step]) -> list[Link]:
        return [link for link in self.links(scope.events) if _can_act(link, steps)]

    def _add(self, step: Step, scope: WriteScope) -> None:
        layout = self.layout(step.relation)
        scope.events.setdefault(layout, set()).add(step.event)
        if not step.via or step.via.startswith("view "):
            scope.named.setdefault(layout, set()).add(step.event)
        scope.has_late_triggers |= step.is_write and step.via.startswith("trigger ")
        scope.may_hide_triggers |= step.relation.may_hide_triggers
        for trigger in self.triggers(layout, step.event) if step.fires_triggers else ():
            scope.triggered.add(layout)
            scope.may_hide_triggers |= trigger.body is None
            scope.runs_compiled_code |= trigger.body == ""
            scope.has_rules |= trigger.label.startswith("rule ")

    def triggers(self, layout: Layout, event: str) -> list[Code]:
        return [trigger for trigger in self.relations[layout].triggers if event in trigger.events]

    def _exact_writes(self, writes: Sequence[Write], parts: WriteParts) -> list[Write]:
        """The guard's list errs on the safe side, and so would refuse a write for a table that it only joins."""
        if not self._tracer.source.writes_joined_tables:
            writes = [write for write in writes if not write.is_joined]
        elif len(writes) > 1 and parts.is_plain:
            targets = parts.changed_sources(self._column_names)
            writes = [writes[0]._replace(table=target.name, doubtful=False) for target in targets]
        if parts.is_plain and parts.verb != "update":
            assigned = _names_assigned(parts)
            writes = [write._replace(columns=assigned) for write in writes]
        return list(map(self._widened, writes))

    def _column_names(self, table: Sequence[str]) -> set[str]:
        relation = self._tracer.find(table)
        return {each.name.lower() for each in self.layout(relation).fields} if relation else set()

    def _widened(self, write: Write) -> Write:
        """With what the table itself adds to the statement."""
        if not (layout := self.find(write.table)):
            return write
        if write.columns is not None:
            also_set = self._set_by_table(layout, write.columns)
            write = write._replace(columns=write.columns.union(map(str.lower, also_set)))
        if layout.replaces:
            write = write._replace(events=[*write.events, "DELETE"])
        return write

    def _set_by_table(self, layout: Layout, assigned: frozenset[str]) -> list[str]:
        """The columns that may change when those that are `assigned` do."""
        bodies = " ".join(trigger.body or "" for trigger in self.triggers(layout, "UPDATE"))
        computed = [each.name for each in layout.fields if each.is_generated or each.is_stamped]
        if not ROWID_NAMES.isdisjoint(assigned):
            computed += [layout.fields[place].name for place in layout.key]
        return computed + _SETS_NEW_VALUE.findall(bodies)


def _assigned_columns(writes: Sequence[Write], *, is_direct: bool) -> frozenset[str] | None:
    """None if any column may be set."""
    updates = [write.columns for write in writes if "UPDATE" in write.events]
    if None in updates or not is_direct:
        return None
    return frozenset().union(*filter(None, updates))


def _names_assigned(parts: WriteParts) -> frozenset[str] | None:
    """None if they are not all known."""
    if not all(each.names for each in parts.assignments):
        return None
    return frozenset(name for each in parts.assignments for name in each.names)


def _can_act(link: Link, steps: Sequence[Step]) -> bool:
    for step in (step for step in steps if step.key == link.parent.table):
        if step.event == "DELETE" and link.on_delete:
            return True
        if step.event == "UPDATE" and link.on_update and link.parent.among(step.columns).intersection(link.references):
            return True
    return False


def _actions(key: ForeignKey) -> tuple[str, str]:
    on_delete, on_update = ("" if each in _LEAVES_CHILDREN else each for each in (key.on_delete, key.on_update))
    return on_delete, on_update
