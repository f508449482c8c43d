"""Firebird's dialect."""

import re
from collections.abc import Sequence
from dataclasses import replace

from dbmcp.plugin import STANDARD_SQL, Lexicon, Rules, Token

_COUNT = r"(0|\?|\( (0|\?) \))"
_UNPARSED = (
    rf"(?<=select )(first {_COUNT}( skip {_COUNT})?|skip {_COUNT})",
    rf"rows {_COUNT}( to {_COUNT})?(?! preceding| following)",
    # What is left is a bare use of the tested value, which the policy still sees.
    r"(not )?(containing|starting( with)?) ('|\?)",
    r"with lock",
    r"next value for",
)
_NO_ROWS = "(SELECT NULL FROM RDB$DATABASE WHERE 1 = 0)"


def _one_statement(tokens: Sequence[Token]) -> list[Sequence[Token]]:
    return [[_as_firebird_reads(token) if token.kind == "quoted" else token for token in tokens]]


def _as_firebird_reads(quoted: Token) -> Token:
    """Spaces at the end of a name do not count, and quotes must not keep a system table from the phrases below."""
    name = quoted.name.rstrip(" ")
    return quoted._replace(name=name, key=name.lower() if re.fullmatch(r"(MON|RDB|SEC)\$\w+", name) else "")


_OTHER_VERBS = "alter call comment create declare drop execute grant recreate revoke set"

RULES = replace(
    STANDARD_SQL,
    lexicon=Lexicon(q_strings=True, line_ends="\n\r"),
    query_verbs=frozenset({"select"}),
    report_verbs=frozenset(),
    explain_verbs=frozenset(),
    describe_verbs=frozenset(),
    privileged_functions=r"rdb\$set_context",
    call_phrases=("execute procedure", "call"),
    sequence_functions="gen_id",
    # Deleting a row of a monitoring table ends another connection or its statement.
    privileged_phrases=r"(delete from|update|(insert|merge) into) (mon|rdb|sec)\$\S+|rdb\$(profiler|blob_util) \.",
    writing_phrases=r"for update|with lock|next value for",
    blocks=rf"{Rules.blocks}|execute block",
    split_unterminated=_one_statement,
    transactional_ddl=True,
    empty_lists=(_NO_ROWS, _NO_ROWS),
    write_clauses=frozenset({"plan", "rows"}),
    name_case="upper",
    system_tables=r".*\.(?!rdb\$database$)(rdb|mon|sec|plg)\$.*",
    one_row_tables=r"rdb\$database",
    unparsed_phrases="|".join(_UNPARSED),
    sample="SELECT FIRST {rows} {columns} FROM {table}",
    integer_average=True,
    as_fraction="CAST({} AS DOUBLE PRECISION)",  # 1.0 would keep one digit.
    plans_writes=True,
    # EXECUTE STATEMENT can run any of the others, and open another database.
    local_file_phrases=(
        r"create (shadow|database)|(add|difference) file|external( file| name)?(?= ')|module_name"
        r"|execute statement"
    ),
    other_verbs=frozenset(_OTHER_VERBS.split()),
    write_modifiers=r"or insert",
    longest_name=63,
)

# Where a character's second byte can be a bracket, the engine may end a q'[...]' string before the guard does.
DOUBLE_BYTE_RULES = replace(
    RULES, lexicon=replace(RULES.lexicon, q_strings=False), privileged_phrases=f"{RULES.privileged_phrases}|q '"
)
