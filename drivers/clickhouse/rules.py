"""ClickHouse's dialect."""

from dataclasses import replace

from dbmcp.plugin import STANDARD_SQL, Lexicon

_REACH_OUTSIDE = (
    r"(file|url|s3|hdfs|azureblobstorage)(cluster)?|(deltalake|iceberg|paimon|hudi)\w*|filesystem|disk|gcs|oss|cosn"
    r"|remote(secure)?|cluster(allreplicas)?|mysql|postgresql|sqlite|mongodb|redis|odbc|jdbc|hive|bigquery"
    r"|elasticsearch|ytsaurus|arrow(flight|stream)|executable|python|catboostevaluate"
    r"|ai(classify|embed|extract|filter|generate|redact|similarity|translate)"
)
# The first two take SQL or any table's name as a value. hasColumnInTable can name another host.
_PRIVILEGED = rf"{_REACH_OUTSIDE}|eval|loop|viewexplain|hascolumnintable|addressto\w+|demangle"
# A setting whose value is a text may hold SQL or a file's name, unless it is one of these.
_PLAIN_SETTINGS = r"join_algorithm|\w+_mode|count_distinct_implementation|session_timezone|log_comment|max_\w+"
_TEXT_SETTING = rf"settings(?= \S+ [=,]( |$))(?= (.* , )?(?!(?:{_PLAIN_SETTINGS}) )\S+ = (?!(- )?0 |true |false ))"
# What follows FORMAT is data, which the engine does not read as SQL.
_INLINE_DATA = r"(?<=^ )insert(?= .*(?<! as) format (?!(from|as|where|and|or|in|is|like|not|asc|desc|limit) )[a-z\"])"
_IN_A_TABLE = r'in( \()+ (?!(?:select|with|from|null|true|false) )[a-z_"]\S*( \. \S+)?(?= (\)|as|, \)) )'
_OTHER_VERBS = (
    "alter attach backup check create detach drop exchange execute grant kill move optimize rename replace restore "
    "revoke set system truncate undrop use watch"
)

RULES = replace(
    STANDARD_SQL,
    dialect="clickhouse",
    lexicon=Lexicon(
        name_quotes='`"',
        backslash_escapes=True,
        backslash_names=True,
        dollar_strings=True,
        nested_comments=True,
        hash_comments=True,
        slash_comments=True,
        unicode_spaces=True,
        unclear_tokens=r"\$|.*[^\x00-\x7f].*",  # It takes $1$ and curly quotes for quotes.
    ),
    query_verbs=frozenset({"select", "from"}),
    write_verbs=frozenset({"insert", "update", "delete"}),
    report_verbs=frozenset({"show", "describe", "desc", "exists"}),
    describe_verbs=frozenset(),
    explain_options=frozenset({"ast", "syntax", "query", "tree", "plan", "pipeline", "estimate"}),
    explain_settings=True,
    privileged_functions=_PRIVILEGED,
    privileged_phrases=rf"(in|out)file '|into (table )?function|parallel with|{_TEXT_SETTING}|{_INLINE_DATA}",
    privileged_tables=r"system\..*",
    local_file_phrases=rf"(?<=^ )(attach|backup|restore)|(in|out)file|({_REACH_OUTSIDE})(?= \()|engine( =)? file",
    sequence_functions="generateserialid",
    writing_phrases="",
    other_verbs=frozenset(_OTHER_VERBS.split()),
    blocks="",
    transactional_writes=False,
    empty_lists=("([])", "([])"),
    name_case="exact",
    system_tables=r"(system|information_schema)\..*",
    catalog_functions=(
        r"merge|mergetree\w+|dict\w+|joinget\w*|view\w*|timeseries\w+|prometheus\w+|traceview"
        r"|(global)?(not)?(null)?in(ignoreset)?(?<!^in)"
    ),
    closed_phrases=rf"settings(?= \S+ [=,]( |$))|apply|{_IN_A_TABLE}",
    tables_as_values=True,
    aliases_first=True,
    with_values=True,
    unlisted_columns=True,
    sample="SELECT {columns} FROM {table} LIMIT {rows}",
    lower_case="lowerUTF8(toString({}))",
    integer_division=False,
)
