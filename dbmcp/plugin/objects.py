"""The optional part that shows routines, sequences, types, triggers, a table's DDL, and a whole schema."""

from dbmcp.catalog.description import CONSTRAINTS, VIEWS, Description
from dbmcp.engine.objects import KINDS, Ddl, ObjectReader, StoredObject, Unreadable
from dbmcp.engine.schemas import Impact, Lock, SchemaReader, Trial
from dbmcp.sql.ddl import Action, read_create
from dbmcp.sql.names import spelling

__all__ = [
    "CONSTRAINTS",
    "KINDS",
    "VIEWS",
    "Action",
    "Ddl",
    "Description",
    "Impact",
    "Lock",
    "ObjectReader",
    "SchemaReader",
    "StoredObject",
    "Trial",
    "Unreadable",
    "read_create",
    "spelling",
]
