"""dbmcp's public Python names: what a driver or a resource provider builds on.

The top holds what every driver needs. Each module beside it is an optional part, which loads when it is first used.
"""

from dbmcp.catalog.model import (
    Column,
    Details,
    ForeignKey,
    Grant,
    Index,
    Policy,
    RowSecurity,
    ServerInfo,
    Table,
    TableKey,
    Trigger,
)
from dbmcp.connstring.pairs import split_pairs
from dbmcp.connstring.paths import looks_like_path, read_file_uri
from dbmcp.connstring.target import Target, switch
from dbmcp.engine.abilities import LockHolder, LockTimeout, TooManyConnections, Unfinished
from dbmcp.engine.driver import DocumentConnection, DocumentDriver, SqlConnection, SqlDriver
from dbmcp.engine.file_abilities import ServesFiles
from dbmcp.engine.pending import Pending
from dbmcp.engine.resources import Content, Resource, ResourceProvider
from dbmcp.errors import (
    ConnectionLost,
    DbmcpError,
    InvalidArgument,
    NotAvailable,
    Place,
    Refused,
    SqlError,
    Timeout,
    Unavailable,
)
from dbmcp.results.rows import ResultColumn, Rows
from dbmcp.results.values import JsonText, text_or_bytes
from dbmcp.settings.modes import Mode
from dbmcp.sql.lexer import tokenize
from dbmcp.sql.parameters import Query
from dbmcp.sql.rules import STANDARD_SQL, Lexicon, Rules, Token
from dbmcp.sql.statements import Statement
from dbmcp.system import exact_json
from dbmcp.system.exact_json import as_written
from dbmcp.system.scratch import ScratchFolder

__all__ = [
    "STANDARD_SQL",
    "Column",
    "ConnectionLost",
    "Content",
    "DbmcpError",
    "Details",
    "DocumentConnection",
    "DocumentDriver",
    "ForeignKey",
    "Grant",
    "Index",
    "InvalidArgument",
    "JsonText",
    "Lexicon",
    "LockHolder",
    "LockTimeout",
    "Mode",
    "NotAvailable",
    "Pending",
    "Place",
    "Policy",
    "Query",
    "Refused",
    "Resource",
    "ResourceProvider",
    "ResultColumn",
    "RowSecurity",
    "Rows",
    "Rules",
    "ScratchFolder",
    "ServerInfo",
    "ServesFiles",
    "SqlConnection",
    "SqlDriver",
    "SqlError",
    "Statement",
    "Table",
    "TableKey",
    "Target",
    "Timeout",
    "Token",
    "TooManyConnections",
    "Trigger",
    "Unavailable",
    "Unfinished",
    "as_written",
    "exact_json",
    "looks_like_path",
    "read_file_uri",
    "split_pairs",
    "switch",
    "text_or_bytes",
    "tokenize",
]
