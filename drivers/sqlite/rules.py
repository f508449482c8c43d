"""SQLite's syntax."""

from dataclasses import replace

from dbmcp.plugin import STANDARD_SQL, Lexicon

REPORT_PRAGMAS = (
    "table_x?info|table_list|index_x?info|index_list|foreign_key_(list|check)|(integrity|quick)_check"
    "|(collation|database|function|module|pragma)_list|compile_options"
)
SETTING_PRAGMAS = (
    "analysis_limit|application_id|auto_vacuum|automatic_index|busy_timeout|cache_size|cache_spill|cell_size_check"
    "|checkpoint_fullfsync|data_version|defer_foreign_keys|encoding|foreign_keys|freelist_count|fullfsync"
    "|(hard|soft)_heap_limit|ignore_check_constraints|journal_mode|journal_size_limit|legacy_alter_table|locking_mode"
    "|max_page_count|mmap_size|page_count|page_size|query_only|read_uncommitted|recursive_triggers"
    "|reverse_unordered_selects|schema_version|secure_delete|synchronous|temp_store|threads|trusted_schema"
    "|user_version|wal_autocheckpoint|writable_schema"
)
# The last two come with the ODBC driver.
_FILE_FUNCTIONS = "load_extension|readfile|writefile|edit|fsdir|zipfile|blob_import|blob_export"
_OTHER_VERBS = "alter analyze attach create detach drop reindex vacuum"

RULES = replace(
    STANDARD_SQL,
    dialect="sqlite",
    lexicon=Lexicon(name_quotes='"`[', extra_spaces="\ufeff"),
    query_verbs=frozenset({"select", "values"}),
    write_verbs=frozenset({"insert", "update", "delete", "replace"}),
    report_pragmas=REPORT_PRAGMAS,
    setting_pragmas=SETTING_PRAGMAS,
    privileged_functions=f"{_FILE_FUNCTIONS}|fts3_tokenizer",
    privileged_names="pragma_optimize|sqlite_dbpage",
    standalone=(
        r"vacuum|attach|detach|pragma( \S+ \.)? (foreign_keys|journal_mode|synchronous|temp_store|wal_checkpoint)"
    ),
    transactional_ddl=True,
    unparsed_phrases=r"(?<=update )or (rollback|abort|replace|fail|ignore)|indexed by \S+",
    with_binds_late=True,
    tables_as_values=True,
    using_columns_first=False,
    empty_lists=("()", "()"),
    system_tables=r".*\.(sqlite_.*|pragma_.*|dbstat)",
    catalog_functions="pragma_.*|dbstat|sqlite_.*(?<!_version)|bytecode|tables_used|highlight|snippet|rtreecheck",
    sample="SELECT {columns} FROM {table} LIMIT {rows}",
    dates_have_times=True,
    loose_types=True,
    open_reports=(
        r"pragma (table_x?info|index_list|foreign_key_list) \( (?P<table>\S+) \)",
        r"select (\*|\w+( , \w+)*) from pragma_(table_x?info|index_list|foreign_key_list) \( (?P<table>') \)",
    ),
    plans_writes=True,
    local_file_phrases=(rf"(?<=^ )attach|vacuum( \S+)? into|(temp|data)_store_directory|({_FILE_FUNCTIONS})(?= \()"),
    other_verbs=frozenset(_OTHER_VERBS.split()),
    numbered_markers=r"\?\d*|[$@]\w+",
    # EXPLAIN ANALYZE is a common slip, which the engine's own error explains best.
    explain_options=frozenset({"query", "plan", "analyze"}),
    pragma_verbs=frozenset({"pragma"}),
    write_modifiers=r"or \S+",
    insert_ids=r"last_insert_rowid \( \)",
    row_counts=r"changes \( \)",
    key_aliases=frozenset({"rowid", "_rowid_", "oid", "docid"}),
    system_columns=frozenset({"rowid", "_rowid_"}),
    made_up_names=r"column\d+",
    proposed_rows=frozenset({"excluded"}),
    transparent_functions="likely|unlikely|likelihood",
)
