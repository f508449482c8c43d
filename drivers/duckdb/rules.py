"""DuckDB's dialect."""

from dataclasses import replace

from dbmcp.plugin import STANDARD_SQL, Lexicon

_DATA_READERS = (
    r"read_(text|blob|parquet|csv(_auto)?|(nd)?json(_objects)?(_auto)?)|sniff_csv"
    r"|parquet_(scan|schema|bloom_probe|\w*metadata)"
)
_EXTENSION_UPDATE = r"update extensions(?= $| \()"
_PRIVILEGED = (
    # Other files and other hosts.
    r"read_(duckdb|avro|xlsx)|getenv|(delta|iceberg|ducklake|odbc)_\w+|st_read\w*|st_drivers",
    r"(sqlite|postgres|mysql)_(scan\w*|attach|query|execute|clear_cache)|(start|stop)_ui\w*",
    r"read_single_\w+_file|parquet_page_index|\w+_external_resource(_type)?|(add|remove)_grammar_extension",
    # Secrets, settings and the state of the database.
    r"duckdb_secrets|which_secret|load_aws_credentials|setseed|(force_)?checkpoint|dbgen|dsdgen",
    r"(en|dis)able_(logging|profiling)|write_log|truncate_duckdb_logs",
    # SQL from a string.
    r"query|query_table|json_execute_serialized_sql|json_serialize_plan",
    # These take an address in this process's memory.
    r"(python_)?arrow_scan(_dumb)?|pandas_scan|python_map_function|seq_scan",
)
_OTHER_VERBS = (
    "alter analyse analyze attach call checkpoint comment connect copy create deallocate destroy detach disconnect "
    "drop execute export force import install load prepare register reset set truncate use vacuum"
)

RULES = replace(
    STANDARD_SQL,
    dialect="duckdb",
    lexicon=Lexicon(
        escape_strings=True, dollar_strings=True, nested_comments=True, line_ends="\n\r", unicode_spaces=True
    ),
    query_verbs=frozenset("select values table from pivot unpivot pivot_wider pivot_longer".split()),
    # DESCRIBE and SUMMARIZE take a table or a query, and never a write.
    report_verbs=frozenset({"show", "describe", "desc", "summarize"}),
    describe_verbs=frozenset(),
    select_into=False,
    unnest_spreads=True,
    report_pragmas=(
        "table_info|show|show_(tables|tables_expanded|databases)|database_(list|size)|(storage|metadata)_info"
        "|collations|functions|version|platform|user_agent|extension_versions"
    ),
    privileged_functions="|".join((_DATA_READERS, *_PRIVILEGED)),
    sequence_functions="nextval|setval",
    # GLOB is also an operator, and a table may be called `extensions`.
    privileged_phrases=rf"(from|join|,|lateral|\.) glob(?= \()|{_EXTENSION_UPDATE}",
    standalone="(force )?checkpoint|detach",
    blocks="",
    transactional_ddl=True,
    empty_lists=("(SELECT NULL WHERE false)", "(SELECT NULL WHERE false)"),
    system_tables=r"(information_schema|pg_catalog)\..*|.*\.(duckdb_.*|pragma_.*|sqlite_(temp_)?(master|schema))|\.pg_.*",
    # `FROM histogram(name, column)` reads the table of that name.
    catalog_functions=r"duckdb_\w+|pragma_\w+|pg_get_\w+|histogram(_values)?|format_type|\w+_description|currval",
    # Leaving the bracket out makes a report inside a query unreadable, and so closed under a policy like any other.
    unparsed_phrases=r"\((?= (show|describe|desc|summarize) )",
    using_columns_first=False,
    sample="SELECT {columns} FROM {table} LIMIT {rows}",
    integer_division=False,
    lower_case="lower(CAST({} AS VARCHAR))",
    other_verbs=frozenset(_OTHER_VERBS.split()),
    sequence_values=r"currval \(",
    numbered_markers=r"\?\d*|\$\w+",
    # EXPLAIN QUERY PLAN is a common slip, which the engine's own error explains best.
    explain_options=frozenset({"analyze", "analyse", "verbose", "query", "plan"}),
    pragma_verbs=frozenset({"pragma"}),
    write_modifiers=r"or \S+",
    key_aliases=frozenset({"rowid"}),  # In a table of an attached SQLite file.
    system_columns=frozenset({"rowid"}),
    made_up_names=r"(column|col)\d+",
    proposed_rows=frozenset({"excluded"}),
    unnest_synonyms=frozenset({"unlist"}),
)
# The engine keeps the readers of data files, and glob, within the folders.
RULES_WITH_DATA_DIRS = replace(RULES, privileged_functions="|".join(_PRIVILEGED), privileged_phrases=_EXTENSION_UPDATE)
