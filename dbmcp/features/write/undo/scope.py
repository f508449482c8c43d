"""Works out, before a write runs, which tables must be recorded, and whether its rows could be put back exactly."""

import re
from collections.abc import Iterable, Sequence

from dbmcp.catalog.model import ForeignKey, TableKey
from dbmcp.engine.changes.model import Layout, Link, RowStore, Scope
from dbmcp.engine.writes import Code, NotCaptured, Relation
from dbmcp.features.write.disclosure import Disclosure
from dbmcp.features.write.reversibility import obstacle_in_reach
from dbmcp.features.write.side_effects import Reach, Step, Tracer
from dbmcp.features.write.undo.own_row import pinned_columns
from dbmcp.sql.bodies import statement_actions
from dbmcp.sql.lexer import tokenize
from dbmcp.sql.rules import Rules
from dbmcp.sql.statements import Statement
from dbmcp.sql.write_parts import WriteParts
from dbmcp.sql.writes import Write

_INVERSE = {"INSERT": "DELETE", "UPDATE": "UPDATE", "DELETE": "INSERT"}
_LEAVES_CHILDREN = ("NO ACTION", "RESTRICT")
_ROWID_NAMES = frozenset({"rowid", "_rowid_", "oid"})  # What some engines also call a key that is an integer.
_SETS_NEW_VALUE = re.compile(r"(?i)\bnew\.\W?(\w+)\W?\s*:?=")


class Survey:
    """Lasts for one transaction."""

    def __init__(self, store: RowStore, tracer: Tracer, rules: Rules, disclosure: Disclosure) -> None:
        self._store, self._tracer, self._rules, self.disclosure = store, tracer, rules, disclosure
        self._layouts: dict[TableKey, Layout] = {}
        self.relations: dict[Layout, Relation] = {}

    def layout(self, relation: Relation) -> Layout:
        if relation.table.key not in self._layouts:
            self._layouts[relation.table.key] = layout = self._store.layout(relation)
            self.relations[layout] = relation
        return self._layouts[relation.table.key]

    def find(self, name: Sequence[str]) -> Layout | None:
        relation = self._tracer.find(name)
        return self.layout(relation) if relation and relation.table.type != "view" else None

    def name(self, layout: Layout) -> str:
        return self.disclosure.name(self.relations[layout]) or "another table"

    def masked(self, layout: Layout) -> set[str]:
        return self.disclosure.masked(self.relations[layout], [each.name for each in layout.fields])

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

    def needs_rehearsal(self, scope: Scope) -> bool:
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

    def scope(self, statement: Statement, parts: WriteParts | None, *, for_undo: bool) -> Scope:
        """Without `for_undo`, the rows need only be counted. Raises NotCaptured."""
        actions = statement_actions(statement)
        writes = self._exact_writes(actions.writes, parts) if parts else []
        cascades = any(map(self._may_cascade, writes)) or not for_undo
        reach = self._tracer.reach_of(actions._replace(writes=writes), self._rules, follows_cascades=cascades)
        steps = [step for step in reach.steps if step.relation.table.type != "view"]
        is_direct = parts is not None and parts.is_plain and len(steps) == len(reach.steps)
        scope = Scope(is_for_undo=for_undo, is_direct=is_direct)
        for step in steps:
            self._add(step, scope)
        self._add_targets(parts, scope)
        scope.assigned = _assigned_columns(writes, is_direct=is_direct)
        scope.links = self._acting_links(scope, steps, follows_cascades=cascades)
        if for_undo:
            scope.may_read_views = not scope.is_direct or _reads_other_tables(statement, parts)
            self._check(statement, reach, scope)
        return scope

    def _add_targets(self, parts: WriteParts | None, scope: Scope) -> None:
        """Where one statement can write several of the tables that it joins."""
        if not parts or not scope.is_direct:
            return
        if self._tracer.source.writes_joined_tables and parts.verb in ("update", "delete"):
            targets = parts.changed_sources(self._column_names)
            scope.targets = [(layout, target) for target in targets if (layout := self.find(target.name))]

    def _acting_links(self, scope: Scope, steps: Sequence[Step], *, follows_cascades: bool) -> list[Link]:
        if not follows_cascades:
            return []
        return [link for link in self.links(scope.events) if _can_act(link, steps)]

    def _add(self, step: Step, scope: Scope) -> None:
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
        if not _ROWID_NAMES.isdisjoint(assigned):
            computed += [layout.fields[place].name for place in layout.key]
        return computed + _SETS_NEW_VALUE.findall(bodies)

    def _may_cascade(self, write: Write) -> bool:
        """Looking for foreign keys takes longer than most writes."""
        if not (layout := self.find(write.table)):
            return True
        if "DELETE" in write.events or not layout.may_be_referred_to:
            return layout.may_be_referred_to
        has_triggers = any(self.triggers(layout, event) for event in write.events)
        is_anchor_set = "UPDATE" in write.events and not layout.indexed.isdisjoint(layout.among(write.columns))
        return is_anchor_set or (has_triggers and self._store.follows_own_row_updates)

    def _check(self, statement: Statement, reach: Reach, scope: Scope) -> None:
        if reason := obstacle_in_reach(statement, reach, self._tracer, self.disclosure):
            raise NotCaptured(f"{reason}.")
        for step in reach.steps:
            self.check_triggers(step.relation, [step.event] if step.fires_triggers else [], "It fires")
        for step in reach.steps:
            self.check_triggers(step.relation, [_INVERSE.get(step.event, "")], "Putting its rows back would fire")
        if unread := self._unwatched_code(reach):
            raise NotCaptured(f"What {self.disclosure.code(unread[0])} writes cannot be read.")
        if reach.calls_writer or reach.unfound:
            raise NotCaptured("It calls a function that writes.")
        for layout in scope.events:
            self._check_table(layout, scope)

    def _unwatched_code(self, reach: Reach) -> list[str]:
        """The labels of the code that can be neither read nor watched."""
        watched = {each.label for step in reach.steps for each in step.relation.triggers if self._is_watched(each)}
        return [label for label in reach.unread if label not in watched]

    def _check_table(self, layout: Layout, scope: Scope) -> None:
        if layout.obstacle:
            raise NotCaptured(f"It writes {self.name(layout)}, which {layout.obstacle}.")
        if layout in scope.named and not layout.key:
            raise NotCaptured(f"It writes {self.name(layout)}, which has no key by which a row is found again.")

    def _is_watched(self, trigger: Code) -> bool:
        return trigger.body is None and self._store.watches_unread_triggers

    def check_triggers(self, relation: Relation, events: Sequence[str], lead: str) -> None:
        """What a trigger writes could be recorded, but it would write again when the rows are put back."""
        for trigger in relation.triggers:
            if set(events).isdisjoint(trigger.events) or self._is_watched(trigger):
                continue
            reach, label = self._tracer.writes_of(trigger, self._rules), self.disclosure.code(trigger.label)
            if reach.unread or reach.escaping or trigger.label.startswith("rule "):
                raise NotCaptured(f"{lead} {label}, whose effects cannot be followed.")
            if reach.unfound or (reach.steps and not self._sets_own_row(relation, trigger, reach)):
                raise NotCaptured(f"{lead} {label}, which writes.")

    def _sets_own_row(self, relation: Relation, trigger: Code, reach: Reach) -> bool:
        """Where a trigger cannot assign to its row, it says `UPDATE t SET updated_at = ... WHERE id = NEW.id`."""
        is_own_table = all(step.key == relation.table.key and step.event == "UPDATE" for step in reach.steps)
        if not self._store.follows_own_row_updates or not is_own_table or "DELETE" in trigger.events:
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


def _reads_other_tables(statement: Statement, parts: WriteParts | None) -> bool:
    if parts and parts.verb == "update" and parts.is_joined:
        return True
    keys = [token.key for token in statement.tokens]
    has_own_from = statement.verdict.verb == "delete"
    return keys.count("from") > has_own_from or not {"join", "using", "table"}.isdisjoint(keys)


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
