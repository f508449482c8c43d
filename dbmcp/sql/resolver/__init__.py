"""Works out what each name in a statement stands for. It imports sqlglot, so import it only when there is a tree.

    query = resolve(tree, CatalogTables(catalog, rules), rules)
    for each in query.walk():
        for node, column in each.references():
            stored = column.origins if column else ()

sqlglot's own qualifier raises on much valid SQL and picks one reading where engines differ. This one refuses nothing,
and keeps every reading. What it does not know is a `Relation` that is not `certain`, an `Output` without a name, or a
name without a column. The policy refuses such doubt, and advice, checks and search pass over it.

    outputs      the columns of relations and results, and the stored columns that they show
    scopes       the relations and WITH items that a place in a statement can see
    query        what is known of one query
    tables       how the resolver learns of tables
    statements   resolves WITH, SELECT, set operations and brackets
    from_clause  the same for tables, derived tables and joins
    select_list  the same for the columns of a result
    writes       the same for INSERT, UPDATE, DELETE and MERGE
"""

from dbmcp.sql.resolver.outputs import Output
from dbmcp.sql.resolver.query import Join, Query
from dbmcp.sql.resolver.scopes import Relation, Scope, WithItem
from dbmcp.sql.resolver.statements import resolve
from dbmcp.sql.resolver.tables import CatalogTables, Tables

__all__ = ["CatalogTables", "Join", "Output", "Query", "Relation", "Scope", "Tables", "WithItem", "resolve"]
