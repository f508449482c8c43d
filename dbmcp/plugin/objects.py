"""The optional part that shows routines, sequences, types, triggers and a table's DDL."""

from dbmcp.engine.objects import KINDS, Ddl, ObjectReader, StoredObject, Unreadable

__all__ = ["KINDS", "Ddl", "ObjectReader", "StoredObject", "Unreadable"]
