"""Recognises the statements that remove or overwrite stored values, and give no count of them."""

import re

from dbmcp.sql.split import outline
from dbmcp.sql.statements import Statement

# What ALTER TABLE can drop without losing a value.
_NO_VALUES = (
    r"constraint|default|not null|not for|identity|expression|generated|foreign key|primary key"
    r"|unique|check|index|key|period for|masked|persisted|rowguidcol|sparse|sql security"
)
_NO_TABLES = r"view|index|trigger|policy|rule|sequence"
_TEXT = r"(text|varchar|character varying)( \( 0 \))?"
_NOT_A_NAME = r"(?<! column)(?<! add)(?<! \.)"
TYPE_CHANGE = "A change of a column's type"  # It is given only to a statement that loses nothing else.

# Each pattern is matched against the beginning of a statement's outline.
_DISCARDS = {
    r"truncate ": "TRUNCATE",
    r"drop ((temporary|temp) )?table ": "DROP TABLE",
    r"drop materialized view ": "DROP MATERIALIZED VIEW",
    r"drop (database|owned|extension) ": "This DROP",
    rf"drop (?!({_NO_TABLES}) ).* cascade ": "DROP with CASCADE",
    r"create or replace ((temporary|temp|transient) )?table ": "CREATE OR REPLACE TABLE",
    r"(recreate|replace) table ": "Replacing a table",
    rf"alter table .*{_NOT_A_NAME} (drop|truncate) (sub)?partition ": "Emptying a partition",
    rf"alter (table|type) .*{_NOT_A_NAME} drop (?!({_NO_VALUES}) )": "DROP COLUMN",
    rf"alter table .* alter (column )?\S+ (set data )?type (?!{_TEXT} (, |$))": TYPE_CHANGE,
}


def uncounted_loss(statement: Statement) -> str:
    """The kind of statement, to begin a sentence with; empty if it loses nothing uncounted."""
    if statement.verdict.writes_at or statement.verdict.is_query:
        return ""
    text = outline(statement.tokens)
    for pattern, kind in _DISCARDS.items():
        if re.match(pattern, text):
            return kind
    return ""
