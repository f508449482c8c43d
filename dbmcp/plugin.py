"""dbmcp's public Python names: what a driver or a resource provider in another package builds on."""

from dbmcp.catalog.model import Column, Details, ForeignKey, Index, ServerInfo, Table, Trigger
from dbmcp.connstring.pairs import split_pairs
from dbmcp.connstring.target import Target, switch
from dbmcp.engine.driver import DocumentConnection, DocumentDriver, SqlConnection, SqlDriver
from dbmcp.engine.resources import Content, Resource, ResourceProvider
from dbmcp.errors import (
    ConnectionLost,
    DbmcpError,
    InvalidArgument,
    NotAvailable,
    Refused,
    SqlError,
    Timeout,
    Unavailable,
)
from dbmcp.results.rows import ResultColumn, Rows
from dbmcp.results.values import JsonText, text_or_bytes
from dbmcp.settings.modes import Mode
from dbmcp.sql.parameters import Query
from dbmcp.sql.rules import Lexicon, Rules, Token

__all__ = [
    "Column",
    "ConnectionLost",
    "Content",
    "DbmcpError",
    "Details",
    "DocumentConnection",
    "DocumentDriver",
    "ForeignKey",
    "Index",
    "InvalidArgument",
    "JsonText",
    "Lexicon",
    "Mode",
    "NotAvailable",
    "Query",
    "Refused",
    "Resource",
    "ResourceProvider",
    "ResultColumn",
    "Rows",
    "Rules",
    "ServerInfo",
    "SqlConnection",
    "SqlDriver",
    "SqlError",
    "Table",
    "Target",
    "Timeout",
    "Token",
    "Trigger",
    "Unavailable",
    "split_pairs",
    "switch",
    "text_or_bytes",
]
