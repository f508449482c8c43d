"""Checks how expressions use columns. No masked column may stand in one, by name or as part of a whole row."""

from collections.abc import Sequence

from sqlglot import exp

from dbmcp.access.policy.findings import Accounted, Flag, Inspection, KeyAlias, Unresolved
from dbmcp.access.policy.pseudonyms import is_allowed_use
from dbmcp.access.policy.refusals import COMPUTED, WHOLE_ROW, closed, forbid, misuse, no_such_column, unclear
from dbmcp.access.policy.tables import may_be_read_as_another
from dbmcp.sql.classify import first_match
from dbmcp.sql.resolver import Output, Scope
from dbmcp.sql.resolver.nodes import children, compared, is_subquery
from dbmcp.sql.resolver.outputs import first_masked
from dbmcp.sql.resolver.select_list import expand_star, is_understood, starred_relations

# Clauses that reach a column only by naming it. Any other, such as PIVOT or FOR JSON, may take in whole rows.
_PLAIN_CLAUSES = frozenset(
    "with_ this expression expressions from_ joins laterals where group having qualify windows order limit "
    "offset distinct locks hint options connect operation_modifiers sample alias db catalog only hints "
    "indexed version partition partitions ordinality rows_from when view cross_apply outer".split()
)


def check_expressions(expressions: Sequence[exp.Expr], scope: Scope, inspection: Inspection) -> None:
    """Checks every node of the expressions. It loops, as a long chain of ORs is too deep to recurse over."""
    pending = list(reversed(expressions))
    while pending:
        node = pending.pop()
        if isinstance(node, exp.Literal):
            continue
        if isinstance(node, exp.Column):
            _column(node, scope, inspection)
        elif is_subquery(node):
            query = scope.subquery(node)
            inspection.check_query(query, inspection)
            is_read = not isinstance(node.parent, exp.Exists)
            if is_read and not is_allowed_use(node, scope, inspection):
                forbid(query.columns, COMPUTED)
        elif isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
            _table_outside_from(node, scope, inspection)
        else:
            _other_node(node, scope, inspection)
            pending += node.iter_expressions()


def forbid_whole_row_clauses(node: exp.Expr, masked: str) -> None:
    """Where a masked column is in reach, refuses each clause of the node that is not known to be plain."""
    if masked and any(value and key not in _PLAIN_CLAUSES for key, value in node.args.items()):
        raise misuse(masked, "in a clause that takes in whole rows")


def _table_outside_from(node: exp.Table, scope: Scope, inspection: Inspection) -> None:
    """Only `FOR UPDATE OF name` may name one."""
    if not node.find_ancestor(exp.Lock) or not scope.named(node.name):
        raise unclear("The statement names a table in an unusual place")
    inspection.note(Accounted(node.parts))


def _other_node(node: exp.Expr, scope: Scope, inspection: Inspection) -> None:
    """An operator, a call or a clause, some of which reach columns or tables without naming them as such."""
    tables_as_values = inspection.rules.tables_as_values
    picks_unnamed = isinstance(node, exp.Columns | exp.PositionalColumn)
    # Where a table can be a value, the pattern of MATCH can name any of its columns.
    takes_whole_row = picks_unnamed or isinstance(node, exp.Star) or (tables_as_values and isinstance(node, exp.Match))
    if takes_whole_row and not isinstance(node.parent, exp.Count) and scope.masked:
        raise misuse(scope.masked, WHOLE_ROW)
    if isinstance(node, exp.Anonymous):
        _check_not_in(node, inspection)
    if picks_unnamed:
        inspection.note(Flag.PICKS_UNNAMED_COLUMNS)
    elif tables_as_values and isinstance(node, exp.In) and (field := node.args.get("field")):
        _perhaps_a_table(field.name or field.expression.name, "", inspection)


def check_table_function(node: exp.Expr, scope: Scope, inspection: Inspection) -> None:
    """What sqlglot reads as a call can be a table to the engine: `docs('word')`, `t (NOLOCK)`, `ONLY (t)`."""
    call = node.this
    if isinstance(call, exp.Literal | exp.Dot | exp.Parameter | exp.Placeholder):
        raise unclear("An item of FROM is not a table of this database")
    if isinstance(call, exp.Anonymous):
        _perhaps_a_table(call.name, node.text("db"), inspection)
        for argument in call.expressions:
            if isinstance(argument, exp.Column) and not scope.candidates(argument.table or None, argument.name):
                _perhaps_a_table(argument.name, argument.table, inspection)
    check_expressions(children(node, but=["alias", "joins"]), scope, inspection)


def _perhaps_a_table(name: str, schema: str, inspection: Inspection) -> None:
    """If the name is a table's, that table must have nothing to hide."""
    catalog, rules = inspection.catalog, inspection.rules
    if first_match(rules.system_tables, [f"{schema}.{name}"]):
        raise closed(f"The system catalog {name}")
    for table in catalog.namesakes(name):
        if catalog.is_hidden(table):
            raise catalog.missing([name])
        if masked := catalog.masked(table):
            raise misuse(f"{table.name}.{min(masked)}", WHOLE_ROW)
    if rules.tables_as_values:
        inspection.note(Flag.NEEDS_FRESH_CATALOG)


def _column(node: exp.Column, scope: Scope, inspection: Inspection) -> None:
    if id(node) in inspection.assigned:
        return
    if isinstance(node.this, exp.Star):
        check_star(node, scope, inspection)
        forbid(expand_star(node, scope), WHOLE_ROW)
        return
    if _sorts_by_unmasked_alias(node, scope, inspection):
        inspection.note(Accounted([node.this]))
        return
    readings = scope.readings(node)
    if readings:
        account_column(node, scope, inspection)
    else:
        _unknown_column(node, scope, inspection)
    aliases = [alias for each in scope.outwards() for alias in each.aliases_called(node.parts[0].name)]
    if not first_masked([*readings, *aliases]):
        return
    if (node.table and first_masked(aliases)) or not is_allowed_use(node, scope, inspection):
        forbid([*readings, *aliases], COMPUTED)
    inspection.note(Accounted(node.parts))


def _sorts_by_unmasked_alias(column: exp.Column, scope: Scope, inspection: Inspection) -> bool:
    """As a whole term of ORDER BY, an alias of the select list beats any column."""
    tree, rules = inspection.tree, inspection.rules
    order = column.parent.parent if isinstance(column.parent, exp.Ordered) else None
    if column.table or not isinstance(order, exp.Order) or not isinstance(order.parent, exp.Select):
        return False
    aliases = [alias for alias in scope.aliases if alias.name == compared(column.this, rules)]
    # sqlglot drops the plus of `ORDER BY +name`, which makes it an expression.
    stands_alone = tree.key_before(tree.place(column.this) or 0) in ("by", ",")
    return stands_alone and bool(aliases) and not first_masked(aliases)


def _unknown_column(node: exp.Column, scope: Scope, inspection: Inspection) -> None:
    """A name that is no known column's may still be a field of one, a whole row, or a column that is new."""
    names = [part.name.lower() for part in node.parts]
    if any(map(inspection.catalog.could_be_masked, names)):
        inspection.note(Flag.NEEDS_FRESH_CATALOG)
    for qualifier, name in zip([None, *names], names, strict=False):  # `column.field`
        forbid(scope.candidates(qualifier, name), COMPUTED)
    _check_not_in(node, inspection)
    if inspection.rules.unlisted_columns:
        _check_unlisted(node, scope, inspection)
    for relation in scope.named(names[-1]):
        forbid(relation.columns, WHOLE_ROW)
    relations = scope.named(node.table) if node.table else []
    if not relations:
        inspection.note(Unresolved(node.name))
        return
    if any(relation.masked for relation in relations):
        _unknown_column_beside_masked(node, inspection)
    inspection.note(Accounted(node.parts))


def _check_not_in(node: exp.Expr, inspection: Inspection) -> None:
    """`in(value, table)` reads a table. sqlglot takes it for any other call, or for a column with aliases."""
    if inspection.rules.tables_as_values and node.name.lower() == "in":
        raise unclear("IN is called as a function")


def _check_unlisted(node: exp.Column, scope: Scope, inspection: Inspection) -> None:
    """Beside a masked column, an unknown name must be an alias, or a field of a column that is known."""
    names = ".".join(part.name for part in node.parts).split(".")
    qualified = zip([None, *names], names, strict=False)
    columns = [column for qualifier, name in qualified for column in scope.candidates(qualifier, name)]
    forbid(columns, COMPUTED)
    is_alias = any(each.aliases_called(names[0]) for each in scope.outwards())
    if not columns and not is_alias and any(each.masked for each in scope.outwards()):
        raise no_such_column(node.name)


def _unknown_column_beside_masked(node: exp.Column, inspection: Inspection) -> None:
    """Some engines read `t.f` as f(t), so of a table with masked columns only a system column may be unknown."""
    rules, name = inspection.rules, node.parts[-1].name.lower()
    if may_be_read_as_another(name, rules):
        raise unclear(f"The column {node.name} may be a masked one")
    if name in rules.key_aliases:
        inspection.note(KeyAlias(node.table, node.name))
    elif name not in rules.system_columns:
        raise no_such_column(f"{node.table}.{node.name}")


def account_column(node: exp.Column, scope: Scope, inspection: Inspection) -> None:
    """Accounts for a name that a relation in scope is known to have."""
    if node.db:  # `a.b.c` may be a field of the column `a.b`, or of `a`.
        first, second, *_ = [part.name for part in node.parts]
        forbid(scope.candidates(None, first) + scope.candidates(first, second), COMPUTED)
    inspection.note(Accounted(node.parts))


def check_star(node: exp.Expr, scope: Scope, inspection: Inspection) -> None:
    """For `*` or `table.*`."""
    if not isinstance(node, exp.Column):
        _check_modifiers(node, scope.star, scope, inspection)
        return
    inspection.note(Accounted(node.parts[:-1]))
    relations = starred_relations(node, scope)
    if len(relations) == 1:
        _check_modifiers(node.this, relations[0].star, scope, inspection)
        return
    forbid(scope.candidates(None, node.table), COMPUTED)  # The name may be a column's, whose fields the star takes.
    forbid([column for relation in relations for column in relation.columns], COMPUTED)


def _check_modifiers(star: exp.Expr, columns: Sequence[Output], scope: Scope, inspection: Inspection) -> None:
    """A star may leave masked columns out by their bare names, and do nothing else to them."""
    if is_understood(star, scope.context):
        inspection.note(Accounted([each.find(exp.Identifier) for each in star.args.get("except_") or ()]))
        return
    forbid(columns, "under a star that replaces or renames columns")
    check_expressions(children(star), scope, inspection)
