"""SQL Server's dialect, T-SQL."""

from dataclasses import replace
from functools import partial

from dbmcp.plugin import STANDARD_SQL, Lexicon

from .batches import split_batch
from .reports import REPORT
from .scripts import as_one_read
from .tokens import HINT, LINKED_SERVER

_SCRIPTS = r"declare|if|while|begin(?= (?!tran |transaction |distributed )\S)"
_HINT = rf"({HINT}|index = \S+|index \( [^()]*\))"

RULES = replace(
    STANDARD_SQL,
    dialect="tsql",
    lexicon=Lexicon(
        name_quotes='["',
        doubled_bracket=True,
        nested_comments=True,
        line_ends="\n\r",
        extra_spaces=r"\x01-\x1f",
        unicode_spaces=True,
        word_symbols="@#",
    ),
    # Any other first word, SHOW and EXPLAIN among them, runs the procedure of that name.
    query_verbs=frozenset({"select"}),
    report_verbs=frozenset({REPORT}),
    explain_verbs=frozenset(),
    describe_verbs=frozenset(),
    privileged_functions=(
        r"fn_(get_audit_file\w*|xe_\w+_read_file|msxe_read_event_stream|trace_gettable|dump_dblog\w*|full_dblog)"
        r"|fn_db_backup_file_snapshots|dm_os_(file_exists|enumerate_filesystem)|ai_generate_embeddings"
    ),
    call_phrases=("exec", "execute"),
    system_routines=r"[sx]p_.*",
    privileged_phrases=(
        rf"exec(ute)?|openrowset|openquery|opendatasource|update statistics|\{{ (\S+ = )?call|{LINKED_SERVER}"
    ),
    # The verbs are reserved, so a statement that holds one anywhere is no read.
    writing_phrases=(
        r"insert|update|delete|merge(?! join | union )|next value for|updlock|xlock|tablockx|holdlock|repeatableread"
        r"|(?<=\( )serializable|serializable(?= \))"
    ),
    standalone=(
        r"(create|alter|drop) (database(?! audit | encryption | scoped credential )|fulltext (catalog|index))"
        r"|backup|restore|reconfigure|kill|shutdown|dbcc shrink\w+|(exec(ute)? )?(\S+ \. ){0,2}sp_configure"
    ),
    # A variable lasts for one batch, so a script is sent whole.
    blocks=rf"(create|alter|create or alter) (proc|procedure|function|trigger)|{_SCRIPTS}",
    blocks_with_placeholders=_SCRIPTS,
    blocks_run_to_end=True,
    blocks_keep_semicolon=True,  # A MERGE needs its own.
    split_unterminated=split_batch,
    join_reading_script=as_one_read,
    transactional_ddl=True,
    # A bare NULL would be an int, which a date or a uniqueidentifier cannot be compared with.
    empty_lists=("(SELECT CAST(NULL AS varchar(1)) WHERE 1 = 0)",) * 2,
    system_tables=r"(sys|information_schema|cdc)\..*",
    catalog_functions=(
        r"object_(id|name|schema_name|definition)|object(property|propertyex)|col_(name|length)|columnproperty"
        r"|index_col|index(key_)?property|stats_date|ident_(current|seed|incr)|has_perms_by_name|permissions|dm_\w+"
        r"|fn_(dblog\w*|cdc_\w+|listextendedproperty|my_permissions|get_sql|physloc\w+|virtualfilestats)"
        r"|changetable|containstable|freetexttable|semantic\w+table|vector_search|predict"
    ),
    write_clauses=frozenset({"output"}),
    # sqlglot takes `name (NOLOCK)` for a call.
    unparsed_phrases=rf"(with )?\( {_HINT}( (, )?{_HINT})* \)",
    tables_as_values=True,
    sample="SELECT TOP ({rows}) {columns} FROM {table}",
    integer_average=True,
    row_number="ROW_NUMBER() OVER (ORDER BY (SELECT NULL))",
    lower_case="LOWER(CAST({} AS nvarchar(max)))",  # LOWER refuses text and ntext.
    like_symbols="%_[",
    plans_writes=True,
    local_file_phrases=(
        r"bulk insert|openrowset|opendatasource|backup|restore"
        r"|(?<=[(,] )file(name)?(?= = (n )?' )|(?<=from )file|(?<=to )file|(create|alter) assembly"
        r"|xp_(cmdshell|dirtree|subdirs|fileexist|create_subdir|(copy|delete)_files?|readerrorlog)"
        r"|sp_(oa[a-z]+|attach_(single_file_)?db|execute_external_script|addumpdevice)"
        r"|(fn_(get_audit_file\w*|xe_\w+_read_file|trace_gettable|dump_dblog\w*)"
        r"|dm_os_(file_exists|enumerate_filesystem))(?= \()"
    ),
    insert_ids=r"@@identity|scope_identity \( \)",
    with_list_options=frozenset({"xmlnamespaces"}),
    write_limits=frozenset({"top"}),
    output_clauses=frozenset({"output"}),
    key_aliases=frozenset({"$identity", "$rowguid", "identitycol", "rowguidcol"}),
    row_versions=frozenset({"inserted", "deleted"}),
)

# In a database whose collation tells the letter cases apart.
EXACT_RULES = replace(RULES, name_case="exact", split_unterminated=partial(split_batch, ignores_case=False))
