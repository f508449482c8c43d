"""The dialect of MySQL and MariaDB."""

from dataclasses import replace
from functools import cache

from dbmcp.plugin import STANDARD_SQL, Lexicon, Rules

# With those that follow ANALYZE or EXPLAIN, those of TiDB and Vitess on the last line, and `{` for ODBC's escapes.
_OTHER_VERBS = (
    "alter backup binlog cache call change check clone create deallocate declare do drop execute flush for get grant "
    "handler import install into kill load local lock no_write_to_binlog optimize prepare purge rename repair reset "
    "resignal restart revoke set shutdown signal start stop truncate uninstall unlock use { "
    "admin batch cancel flashback recover restore revert split trace vexplain"
)

RULES = replace(
    STANDARD_SQL,
    dialect="mysql",
    lexicon=Lexicon(
        string_quotes="'\"",
        name_quotes="`",
        backslash_escapes=True,
        hash_comments=True,
        dash_comment_needs_space=True,
        executable_comments=True,
        word_symbols="$",
        digits_begin_words=True,
    ),
    write_verbs=frozenset({"insert", "update", "delete", "replace"}),
    report_verbs=frozenset({"show", "help", "checksum"}),
    explain_verbs=frozenset({"analyze"}),
    describe_verbs=frozenset({"describe", "desc", "explain"}),
    privileged_functions=(
        r"load_file|get_lock|release_lock|release_all_locks|setval|sys_(exec|eval|get|set)|binlog_gtid_pos"
        r"|service_(get_\w+|release)_locks|version_tokens_\w+|group_replication_\w+|keyring_key_\w+|audit_log_\w+"
        r"|asynchronous_connection_failover_\w+|spider_\w+|mroonga_command|des_(en|de)crypt"
    ),
    privileged_tables=r"(mysql|performance_schema)\..*",
    sequence_functions="nextval",
    privileged_phrases=r"(outfile|dumpfile) '|set_var",
    writing_phrases=rf"{Rules.writing_phrases}|\. nextval",
    blocks=rf"{Rules.blocks}|begin not atomic|if|case|loop|while|repeat|for",
    mixed_storage=True,
    indexes_in_tables=True,
    name_case="exact",
    one_row_tables="dual",
    unparsed_phrases=r"(?<=update |delete )(low_priority( ignore)?|ignore)|(?<=insert )(low_priority|high_priority)",
    nested_with_sees_outer=False,
    right_join_leads=True,
    system_tables=r"(information_schema|performance_schema|mysql|sys)\..*",
    sample="SELECT {columns} FROM {table} LIMIT {rows}",
    integer_division=False,
    lower_case="LOWER(CONVERT({} USING utf8mb4))",
    open_reports=(
        r"(desc|describe|show create table) (?P<table>\S+)",
        r"show (full )?(columns|fields|index|indexes|keys) (from|in) (?P<table>\S+)",
    ),
    local_file_phrases=r"infile(?= ')|into (out|dump)file|load_file(?= \()|soname(?= ')",
    other_verbs=frozenset(_OTHER_VERBS.split()),
    # VERBOSE is for other servers that speak this protocol. EXPLAIN QUERY PLAN is a slip for the server to explain.
    explain_options=frozenset({"analyze", "extended", "partitions", "verbose", "query", "plan"}),
    write_modifiers=r"low_priority|high_priority|delayed|quick(?= from)|ignore",
    join_words=frozenset({"straight_join", "oj"}),
    insert_ids=r"last_insert_id \( \)|@ @ (session \. )?(identity|last_insert_id)",
    sequence_values=r"lastval \(|previous value for|\. currval",
    row_counts=r"found_rows \( \)",
    fleeting_counts=r"row_count \( \)",
    user_variables=True,
    key_aliases=frozenset({"_rowid"}),
    longest_name=63,  # A derived table's column gets a made-up name in place of one that is longer than 64.
    made_up_names=r"name_exp_\d+",
    distinct_synonyms=frozenset({"distinctrow"}),
)


@cache
def session_rules(sql_mode: str, exact_names: bool) -> Rules:
    """The rules for a session, whose `sql_mode` changes how quotes and backslashes are read."""
    modes = sql_mode.split(",")
    lexicon = replace(RULES.lexicon, backslash_escapes="NO_BACKSLASH_ESCAPES" not in modes)
    if "ANSI_QUOTES" in modes:
        lexicon = replace(
            lexicon, string_quotes="'", name_quotes='`"[' if "MSSQL" in modes else '`"', doubled_bracket=True
        )
    return replace(RULES, lexicon=lexicon, name_case="exact" if exact_names else "ignored")
