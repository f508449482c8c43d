"""Reads the system catalogs of whatever answers as PostgreSQL: any version of it, or an engine that imitates it.

What a server has is asked of its catalogs, as an imitation's version number says little. The allowances for
CockroachDB, Redshift and YugabyteDB follow what is published of them, and have not been run on them.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dbmcp.plugin import Query, SqlConnection

# What not every server has.
_CATALOG_COLUMNS = """
    'attgenerated', 'attidentity', 'attishidden', 'conenforced', 'conparentid', 'conperiod', 'convalidated',
    'enumsortorder', 'indisvalid', 'indnkeyatts', 'relispartition', 'rolsuper', 'tgisinternal', 'xmin',
    'attacl', 'polpermissive', 'prokind'
"""
_FUNCTIONS = """
    'aclexplode', 'bernoulli', 'pg_get_partkeydef', 'pg_my_temp_schema', 'pg_total_relation_size',
    'row_security_active', 'unnest'
"""
_PG_CATALOG = "(SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = 'pg_catalog')"
_CATALOGS = """
    'pg_attribute', 'pg_class', 'pg_constraint', 'pg_enum', 'pg_index', 'pg_policy', 'pg_proc', 'pg_roles', 'pg_trigger'
"""
_FEATURES = f"""
    SELECT attname FROM pg_catalog.pg_attribute WHERE attname IN ({_CATALOG_COLUMNS}) AND attrelid IN (
        SELECT oid FROM pg_catalog.pg_class WHERE relnamespace = {_PG_CATALOG} AND relname IN ({_CATALOGS})
    )
    UNION SELECT proname FROM pg_catalog.pg_proc WHERE proname IN ({_FUNCTIONS}) AND pronamespace = {_PG_CATALOG}
"""
_SERVER = "SELECT version(), getdatabaseencoding(), pg_client_encoding()"

Oid = int | str  # A table's, or SQL for it.


class CatalogReader:
    """One connection, with what its server's catalogs have. No query takes or gives an array, as ODBC has none."""

    def __init__(self, connection: SqlConnection) -> None:
        self.connection = connection
        server, features = connection.together(partial(connection.fetch, _SERVER), partial(connection.fetch, _FEATURES))
        self.banner, stored_as, sent_as = server[0]
        self.is_redshift = "Redshift" in self.banner
        major = re.match(r"PostgreSQL (\d+)", self.banner)
        self.counts_empty_tables = bool(major and int(major[1]) >= 14)  # Tells them from those never analysed.
        # Such a database stores any bytes. Where they are not UTF-8, the server fails the query that would send them.
        self.has_unchecked_text = stored_as == "SQL_ASCII" and sent_as in ("UTF8", "SQL_ASCII")
        self._features = {name for (name,) in features}

    def has(self, feature: str) -> bool:
        """Whether the server has this catalog column or function."""
        return feature in self._features

    def column(self, name: str, otherwise: str) -> str:
        """SQL for a catalog column, or for its value on a server that lacks it."""
        return name if self.has(name) else otherwise

    def text(self, expression: str) -> str:
        """SQL that selects a name or other text of the user's, which `fetch` gives as text whatever its bytes."""
        return f"convert_to(({expression})::text, 'SQL_ASCII')" if self.has_unchecked_text else expression

    def fetch(self, query: Query | str) -> list[Sequence[Any]]:
        rows = self.connection.fetch(query)
        return [tuple(map(_readable, row)) for row in rows] if self.has_unchecked_text else rows

    def together(self, *readers: Callable[["CatalogReader"], Any]) -> list[Any]:
        """What each gives when it is handed this reader."""
        return self.connection.together(*(partial(read, self) for read in readers))

    def fetch_each(self, *queries: Query | str) -> list[list[Sequence[Any]]]:
        return self.connection.together(*(partial(self.fetch, query) for query in queries))

    @property
    def user_schemas(self) -> str:
        """The condition on pg_namespace that leaves out the server's own, and other sessions' temporary ones."""
        own = "'information_schema', 'crdb_internal'" if "CockroachDB" in self.banner else "'information_schema'"
        temporary = " OR n.oid = pg_my_temp_schema()" if self.has("pg_my_temp_schema") else ""
        return f"nspname NOT IN ({own}) AND (nspname !~ '^pg_'{temporary})"


def _readable(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
