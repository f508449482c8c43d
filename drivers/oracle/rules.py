"""Oracle's dialect."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from dbmcp.plugin import STANDARD_SQL, Lexicon, Refused, Token

# Oracle's own packages reach files, hosts and other sessions, or run SQL from a string. These members only compute.
_PACKAGE = (
    r"(dbms|utl|owa)_[\w$#]+|ctx_(ddl|doc|query|report|output|adm)|apex_(web_service|mail|util|exec|ldap|ai)"
    r"|urifactory|httpuritype|dburitype|xdburitype|kup[a-z]\$\w+"
)
_PLAN_ARGUMENT = r"((table_name|statement_id|format) = > )?('|null|\?)"
_HARMLESS = (
    r"(dbms_(lob|random|assert|crypto|rowid|db_version)|utl_(raw|encode|i18n|match|url|compress|lms)) \.",
    r"dbms_metadata \. get_(dependent_|granted_)?ddl",
    r"dbms_utility \. (get_(time|cpu_time|hash_value|endianness)|port_string|current_instance"
    r"|data_block_address_(file|block)|make_data_block_address|sqlid_to_sqlhash)",
    r"dbms_flashback \. get_system_change_number",
    r"dbms_xplan \. display_(cursor|awr|workload_repository|sql_plan_baseline)",
    # A fourth argument is a condition, as text.
    rf"dbms_xplan \. display (\( ({_PLAN_ARGUMENT} (, {_PLAN_ARGUMENT} ){{0,2}})?)?\)",
    r"dbms_stats \. get_(prefs|param|stats_history_(retention|availability))",
)
_INLINE_CODE = r"with (function|procedure)(?! as | \( )"
_ANONYMOUS_BLOCKS = r"declare|begin(?= (?!transaction |work )\S)|< <"
_STORED_CODE = (
    r"create( or replace)?( (non)?editionable| and (resolve|compile)| noforce)*"
    r" (procedure|function|package|trigger|type|library|java)"
)


def _one_statement(tokens: Sequence[Token]) -> list[Sequence[Token]]:
    """Drops the `/` that ends a statement in SQL*Plus, and gives each name the key that Oracle reads it as."""
    tokens = tokens[:-1] if tokens[-1].key == "/" else tokens
    return [[_as_oracle_reads(token) for token in tokens]] if tokens else []


def _as_oracle_reads(token: Token) -> Token:
    if token.kind == "quoted" and re.fullmatch(_PACKAGE, token.name.lower()):
        return token._replace(key=token.name.lower())
    if token.kind != "word" or not re.search("[\uff01-\uff5e]", token.name):
        return token
    # Oracle can take a full-width character for its ASCII form.
    key = unicodedata.normalize("NFKC", token.name).lower()
    if re.search(r"[^\w$#]", key):
        raise Refused(
            f"The word at character {token.start + 1} holds full-width punctuation, which can be read in two ways.",
            "Use ASCII punctuation, or put the name in double quotes.",
        )
    return token._replace(key=key)


RULES = replace(
    STANDARD_SQL,
    dialect="oracle",
    lexicon=Lexicon(q_strings=True, unicode_spaces=True, word_symbols="#"),
    explain_verbs=frozenset({"explain", "for"}),  # EXPLAIN PLAN FOR
    sequence_functions="nextval",
    dotted_calls=True,  # `sequence.NEXTVAL`, and a package's function, need no brackets.
    privileged_phrases=(
        rf"(?!(?:{'|'.join(_HARMLESS)}) )({_PACKAGE})(?= \. )|(http|db|xdb)uritype"
        rf"|@ \S+|{_INLINE_CODE}|external modify|external(?= \( \( )"
    ),
    privileged_functions="bfilename|fileexists",
    writing_phrases=r"for update|\. nextval",
    blocks=f"{_ANONYMOUS_BLOCKS}|{_STORED_CODE}|{_INLINE_CODE}",
    blocks_with_placeholders=f"{_ANONYMOUS_BLOCKS}|{_INLINE_CODE}",
    blocks_run_to_end=True,
    blocks_keep_semicolon=True,
    split_unterminated=_one_statement,
    empty_lists=("(SELECT NULL FROM dual WHERE 1 = 0)",) * 2,
    name_case="upper",
    # ALL_TABLES and USER_TABLES are closed by being in no catalog; a pattern would also close a table USER_ROLES.
    system_tables=r"(sys|system)\.(?!dual$).*|\.(g?v_?\$|dba_|cdb_).*",
    # XQuery can name a table in a string, and the last three take one in brackets.
    catalog_functions=(
        r"get_\w*ddl|display(_cursor|_awr|_workload_repository|_sql_plan_baseline)?|get_prefs|sql_object_name|rowid_to_\w+|sys_dburigen|xmlquery|xmltable|xmlexists"
        r"|only|containers|shards"
    ),
    one_row_tables=r"(sys\.)?dual",
    sample="SELECT {columns} FROM {table} WHERE ROWNUM <= {rows}",
    integer_division=False,
    dates_have_times=True,
    row_number="ROWNUM",
    plans_writes=True,
    local_file_phrases=(
        r"(create|replace) (directory|library)(?! \()|organization external|external modify|external(?= \( \( )"
        r"|(utl_file|dbms_(datapump|file_transfer|backup_restore))(?= \. )"
        r"|(bfilename|clob2file|read2clob|create_file)(?= \()"
    ),
    bare_calls=True,
    # EXPLAIN ANALYZE and EXPLAIN QUERY PLAN are common slips, which the server's own error explains best.
    explain_options=frozenset({"plan", "analyze", "query"}),
    sequence_values=r"\. currval",
    returning_synonyms=frozenset({"return"}),
    key_aliases=frozenset({"rowid"}),  # In an index-organized table, it holds the primary key.
    system_columns=frozenset({"rowid"}),
)
