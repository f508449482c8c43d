"""What a table has beyond columns, keys and indexes. Written from Microsoft's manuals, and not run on a server."""

from collections.abc import Iterator

from dbmcp.plugin import SqlConnection

from ..ddl import literal

# SQL Server 2016 brought this view, and all that the tables below mark with that year.
_IS_2016 = "SELECT 1 WHERE OBJECT_ID('sys.masked_columns') IS NOT NULL"
_MASKS = "SELECT QUOTENAME(name), masking_function FROM sys.masked_columns WHERE object_id = {id} ORDER BY column_id"

_OF_COLUMNS = {
    "SPARSE": "is_sparse = 1",
    "COLUMN_SET": "is_column_set = 1",
    "FILESTREAM": "is_filestream = 1",
    "ROWGUIDCOL": "is_rowguidcol = 1",
    "The XML schema": "xml_collection_id > 0",
}
_OF_COLUMNS_2016 = {
    "Always Encrypted": "encryption_type IS NOT NULL",
    "GENERATED ALWAYS": "generated_always_type > 0",
    "HIDDEN": "is_hidden = 1",
}
_OF_TABLES = {
    "Partitioning": "sys.partitions WHERE object_id = {id} AND partition_number > 1",
    "Compression": "sys.partitions WHERE object_id = {id} AND data_compression IN (1, 2)",
    "IGNORE_DUP_KEY": "sys.indexes WHERE object_id = {id} AND ignore_dup_key = 1",
    "The full-text index": "sys.fulltext_indexes WHERE object_id = {id}",
}
_OF_TABLES_2016 = {
    "MEMORY_OPTIMIZED": "sys.tables WHERE object_id = {id} AND is_memory_optimized = 1",
    "SYSTEM_VERSIONING": "sys.tables WHERE object_id = {id} AND temporal_type = 2",
    "The security policy": "sys.security_predicates WHERE target_object_id = {id}",
}


def further_statements(connection: SqlConnection, table: str, number: int) -> Iterator[str]:
    """A statement for each dynamic mask, and a comment for each feature that the table's DDL leaves out."""
    of_columns, of_tables = _OF_COLUMNS, _OF_TABLES
    if connection.fetch(_IS_2016):
        of_columns, of_tables = of_columns | _OF_COLUMNS_2016, of_tables | _OF_TABLES_2016
        for column, function in connection.fetch(_MASKS.format(id=number)):
            yield f"ALTER TABLE {table} ALTER COLUMN {column} ADD MASKED WITH (FUNCTION = N{literal(function)})"
    looks = [
        f"SELECT '{feature} of', QUOTENAME(name) FROM sys.columns WHERE object_id = {{id}} AND {condition}"
        for feature, condition in of_columns.items()
    ]
    looks += [f"SELECT '{feature} of', 'the table' FROM {source}" for feature, source in of_tables.items()]
    for feature, owner in connection.fetch(f"{' UNION '.join(looks)} ORDER BY 1, 2".format(id=number)):
        yield left_out(f"{feature} {owner}")


def left_out(what: str) -> str:
    return f"/* {what.replace('*', '')} is not written here. */"
