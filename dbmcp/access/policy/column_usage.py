"""Checks how expressions use columns. No masked column may stand in one, by name or as part of a whole row."""

from collections.abc import Sequence

from sqlglot import exp

from dbmcp.access.policy.findings import Accounted, Finding, Flag, KeyAlias, Unresolved, Walked
from dbmcp.access.policy.outputs import UNKNOWN, Output, first_masked, forbid, starred
from dbmcp.access.policy.refusals import COMPUTED, WHOLE_ROW, closed, misuse, no_such_column, unclear
from dbmcp.access.policy.scopes import Context, Relation, Scope
from dbmcp.access.policy.tables import compared, may_be_read_as_another
from dbmcp.access.policy.tree import QUERIES, WRITES, children
from dbmcp.sql.classify import first_match

# Clauses that reach a column only by naming it. Any other, such as PIVOT or FOR JSON, may take in whole rows.
_PLAIN_CLAUSES = frozenset(
    "with_ this expression expressions from_ joins laterals where group having qualify windows order limit "
    "offset distinct locks hint options connect operation_modifiers sample alias db catalog only hints "
    "indexed version partition partitions ordinality rows_from when view cross_apply outer".split()
)


def check_expressions(expressions: Sequence[exp.Expr], scope: Scope) -> list[Finding]:
    """Checks every node of the expressions. It loops, as a long chain of ORs is too deep to recurse over."""
    findings: list[Finding] = []
    pending = list(reversed(expressions))
    while pending:
        node = pending.pop()
        if isinstance(node, exp.Literal):
            continue
        # The actions of a MERGE name no table of their own, so they are checked as plain expressions.
        if isinstance(node, QUERIES + WRITES) and not isinstance(node.parent, exp.When):
            columns, found = scope.context.walk_query(node, scope)
            if not isinstance(node.parent, exp.Exists):  # EXISTS reads no value.
                forbid(columns, COMPUTED)
            findings += found
        elif isinstance(node, exp.Column):
            findings += _column(node, scope)
        elif isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
            findings += _table_outside_from(node, scope)
        else:
            findings += _other_node(node, scope)
            pending += node.iter_expressions()
    return findings


def forbid_whole_row_clauses(node: exp.Expr, masked: str) -> None:
    """Where a masked column is in reach, refuses each clause of the node that is not known to be plain."""
    if masked and any(value and key not in _PLAIN_CLAUSES for key, value in node.args.items()):
        raise misuse(masked, "in a clause that takes in whole rows")


def _table_outside_from(node: exp.Table, scope: Scope) -> list[Finding]:
    """Only `FOR UPDATE OF name` may name one."""
    if not node.find_ancestor(exp.Lock) or not scope.named(node.name):
        raise unclear("The statement names a table in an unusual place")
    return [Accounted(node.parts)]


def _other_node(node: exp.Expr, scope: Scope) -> list[Finding]:
    """An operator, a call or a clause, some of which reach columns or tables without naming them as such."""
    tables_as_values = scope.context.rules.tables_as_values
    picks_unnamed = isinstance(node, exp.Columns | exp.PositionalColumn)
    # Where a table can be a value, the pattern of MATCH can name any of its columns.
    takes_whole_row = picks_unnamed or isinstance(node, exp.Star) or (tables_as_values and isinstance(node, exp.Match))
    if takes_whole_row and not isinstance(node.parent, exp.Count) and scope.masked:
        raise misuse(scope.masked, WHOLE_ROW)
    if picks_unnamed:
        return [Flag.PICKS_UNNAMED_COLUMNS]
    if tables_as_values and isinstance(node, exp.In) and (field := node.args.get("field")):
        return _perhaps_a_table(field.name or field.expression.name, "", scope.context)
    return []


def check_table_function(node: exp.Expr, scope: Scope) -> list[Finding]:
    """What sqlglot reads as a call can be a table to the engine: `docs('word')`, `t (NOLOCK)`, `ONLY (t)`."""
    call = node.this
    if isinstance(call, exp.Literal | exp.Dot | exp.Parameter | exp.Placeholder):
        raise unclear("An item of FROM is not a table of this database")
    findings: list[Finding] = []
    if isinstance(call, exp.Anonymous):
        findings += _perhaps_a_table(call.name, node.text("db"), scope.context)
        for argument in call.expressions:
            if isinstance(argument, exp.Column) and not scope.candidates(argument.table or None, argument.name):
                findings += _perhaps_a_table(argument.name, argument.table, scope.context)
    return findings + check_expressions(children(node, but=["alias", "joins"]), scope)


def _perhaps_a_table(name: str, schema: str, context: Context) -> list[Finding]:
    """If the name is a table's, that table must have nothing to hide."""
    catalog, rules = context.catalog, context.rules
    if first_match(rules.system_tables, [f"{schema}.{name}"]):
        raise closed(f"The system catalog {name}")
    for table in catalog.namesakes(name):
        if catalog.is_hidden(table):
            raise catalog.missing([name])
        if masked := catalog.masked(table):
            raise misuse(f"{table.name}.{min(masked)}", WHOLE_ROW)
    return [Flag.NEEDS_FRESH_CATALOG] if rules.tables_as_values else []


def _column(node: exp.Column, scope: Scope) -> list[Finding]:
    if id(node) in scope.assigned:
        return []
    if isinstance(node.this, exp.Star):
        columns, findings = expand_star(node, scope)
        forbid(columns, WHOLE_ROW)
        return findings
    if _sorts_by_unmasked_alias(node, scope):
        return [Accounted([node.this])]
    candidates, findings = resolve_column(node, scope)
    forbid(candidates, COMPUTED)
    first_part = node.parts[0].name.lower()
    for each in scope.outwards():
        forbid([alias for alias in each.aliases if alias.lower_name == first_part], COMPUTED)
    return findings if candidates else _unknown_column(node, scope)


def _sorts_by_unmasked_alias(column: exp.Column, scope: Scope) -> bool:
    """As a whole term of ORDER BY, an alias of the select list beats any column."""
    tree, rules = scope.context.tree, scope.context.rules
    order = column.parent.parent if isinstance(column.parent, exp.Ordered) else None
    if column.table or not isinstance(order, exp.Order) or not isinstance(order.parent, exp.Select):
        return False
    aliases = [alias for alias in scope.aliases if alias.name == compared(column.this, rules)]
    # sqlglot drops the plus of `ORDER BY +name`, which makes it an expression.
    stands_alone = tree.key_before(tree.place(column.this) or 0) in ("by", ",")
    return stands_alone and bool(aliases) and not first_masked(aliases)


def _unknown_column(node: exp.Column, scope: Scope) -> list[Finding]:
    """A name that is no known column's may still be a field of one, a whole row, or a column that is new."""
    names = [part.name.lower() for part in node.parts]
    findings: list[Finding] = []
    if any(map(scope.context.catalog.could_be_masked, names)):
        findings.append(Flag.NEEDS_FRESH_CATALOG)
    for qualifier, name in zip([None, *names], names, strict=False):  # `column.field`
        forbid(scope.candidates(qualifier, name), COMPUTED)
    for relation in scope.named(names[-1]):
        forbid(relation.columns, WHOLE_ROW)
    relations = scope.named(node.table) if node.table else []
    if not relations:
        return [*findings, Unresolved(node.name)]
    if any(relation.masked for relation in relations):
        findings += _unknown_column_beside_masked(node, scope.context)
    return [*findings, Accounted(node.parts)]


def _unknown_column_beside_masked(node: exp.Column, context: Context) -> list[Finding]:
    """Some engines read `t.f` as f(t), so of a table with masked columns only a system column may be unknown."""
    rules, name = context.rules, node.parts[-1].name.lower()
    if may_be_read_as_another(name, context.rules):
        raise unclear(f"The column {node.name} may be a masked one")
    if name in rules.key_aliases:
        return [KeyAlias(node.table, node.name)]
    if name not in rules.system_columns:
        raise no_such_column(f"{node.table}.{node.name}")
    return []


def resolve_column(node: exp.Column, scope: Scope) -> Walked:
    """Every column that a name may stand for, if any is known."""
    rules = scope.context.rules
    qualifier = compared(node.args["table"], rules) if node.table else None
    candidates = scope.candidates(qualifier, compared(node.this, rules))
    if not candidates:
        return Walked([], [])
    if node.db:  # `a.b.c` may be a field of the column `a.b`, or of `a`.
        first, second, *_ = [part.name for part in node.parts]
        forbid(scope.candidates(None, first) + scope.candidates(first, second), COMPUTED)
    return Walked(candidates, [Accounted(node.parts)])


def expand_star(node: exp.Expr, scope: Scope) -> Walked:
    """The columns that `*` or `table.*` stands for."""
    if not isinstance(node, exp.Column):
        return _modified_star(node, scope.star, scope)
    qualifier = Accounted(node.parts[:-1])
    relations = _starred_relations(node, scope)
    if len(relations) != 1:  # The name may be a column's, whose fields the star takes.
        forbid(scope.candidates(None, node.table), COMPUTED)
        forbid([column for relation in relations for column in relation.columns], COMPUTED)
        return Walked([UNKNOWN], [qualifier])
    columns, findings = _modified_star(node.this, starred(relations[0].star), scope)
    return Walked(columns, [qualifier, *findings])


def _starred_relations(node: exp.Column, scope: Scope) -> list[Relation]:
    """Each relation that the `table` of `table.*` may be. One that is certain in its own query rules out the rest."""
    named = scope.named(node.table)
    if len(named) < 2:
        return named
    own = [each for each in scope.relations if each.name == compared(node.args["table"], scope.context.rules)]
    return own if len(own) == 1 and own[0].certain else named


def _has_other_modifier(star: exp.Expr, left_out: Sequence[exp.Expr]) -> bool:
    """Any but EXCEPT with bare names."""
    if any(value for key, value in star.args.items() if key != "except_"):
        return True
    return any(each.args.get("table") for each in left_out)


def _modified_star(star: exp.Expr, columns: Sequence[Output], scope: Scope) -> Walked:
    """A star may leave columns out by their bare names. After any other modifier, its columns are not known."""
    left_out = star.args.get("except_") or []
    if _has_other_modifier(star, left_out):
        forbid(columns, "under a star that replaces or renames columns")
        return Walked([UNKNOWN], check_expressions(children(star), scope))
    names = {each.name.lower() for each in left_out}
    kept = [column for column in columns if column.lower_name not in names]
    return Walked(kept, [Accounted([each.find(exp.Identifier) for each in left_out])])
