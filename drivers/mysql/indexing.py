"""MySQL's and MariaDB's indexes, and their record of queries, for index advice."""

import re

from dbmcp.plugin import NotAvailable, SqlConnection
from dbmcp.plugin.indexes import IndexRules, Recorded

from . import catalog
from .optional import fetch_if_able

IS_APPLICATION_WORK = """
    digest_text REGEXP '^[( ]*(SELECT|WITH|INSERT|REPLACE|UPDATE|DELETE|CALL)'
    AND lower(digest_text) NOT REGEXP '(information|performance)_schema'
"""
_COSTLIEST = f"""
    SELECT {{text}}, count_star, sum_rows_affected FROM performance_schema.events_statements_summary_by_digest
    WHERE schema_name = database() AND count_star > sum_errors AND {IS_APPLICATION_WORK}
    ORDER BY sum_timer_wait DESC LIMIT {{limit}}
"""
# MySQL 8 keeps one real statement of each form, which can be explained. It cuts a long one off.
_SAMPLE = "IF(query_sample_text LIKE '%...' OR query_sample_text LIKE '%?%', digest_text, query_sample_text)"


def index_rules(version: str) -> IndexRules:
    release = tuple(map(int, re.findall(r"\d+", version)[:3]))
    return IndexRules(
        expressions="mariadb" not in version.lower() and release >= (8, 0, 13),
        holds_primary_key=True,
        unindexable_types=r"json|.*(geometry|point|linestring|polygon|vector).*",
        long_types=r".*(text|blob)|var(char|binary)\((\d{4,}|[4-9]\d\d)\)",
        long_key="{}(191)",
        longest_name=64,
        entry_bytes=12,
        full_scan=r"table=.* type=(ALL|index)\b|(Table|[Ii]ndex) scan on \S+",
    )


def costliest_queries(connection: SqlConnection, limit: int) -> list[Recorded]:
    if not connection.fetch("SELECT @@performance_schema")[0][0]:
        raise NotAvailable("The server records no queries.", "Pass queries, or start it with performance_schema = ON.")
    for text in (_SAMPLE, "digest_text"):
        if (rows := fetch_if_able(connection, _COSTLIEST.format(text=text, limit=limit))) is not None:
            return [Recorded(catalog.text(sql), int(calls), int(changed)) for sql, calls, changed in rows]
    raise NotAvailable(
        "The login may not read the recorded queries.", "Pass queries, or grant SELECT on performance_schema."
    )
