"""PostgreSQL's dialect."""

from dataclasses import replace

from dbmcp.plugin import STANDARD_SQL, Lexicon

_PRIVILEGED = (
    # Files and large objects.
    r"pg_read_(binary_)?file(_old)?|pg_ls_\w+|pg_stat_file|pg_file_(write|rename|unlink|sync|read|length)|pg_logdir_ls",
    r"lo_(create?|import|export|unlink|put|from_bytea|truncate(64)?|open)|lowrite|get_raw_page|pg_get_wal_\w+",
    # Other connections and hosts.
    r"pg_(cancel|terminate)_backend|pg_notify|pg_log_backend_memory_contexts|dblink(_\w+)?|postgres_fdw_disconnect\w*",
    r"http|http_(get|post|put|patch|delete|head|set_curlopt)|pg_background_\w+|table_import_from_s3|query_export_to_s3",
    # Settings and server state.
    r"set_config|setseed|setval|set_limit|set_user(_u)?|pg_reload_conf|pg_rotate_logfile\w*|pg_promote|pg_switch_(wal|xlog)",
    r"pg_create_\w+|pg_(copy|drop)_\w*replication_slot|pg_replication_slot_advance|pg_sync_replication_slots",
    r"pg_replication_origin_(create|drop|advance|\w+_(setup|reset))|pg_logical_(slot_\w+|emit_message)",
    r"pg_(start|stop)_backup|pg_backup_(start|stop)|pg_(wal|xlog)_replay_(pause|resume)|pg_log_standby_snapshot",
    r"pg_stat_reset\w*|pg_stat_statements_reset|pg_(restore|clear)_\w+_stats|pg_import_system_collations|pg_nextoid",
    r"pg_export_snapshot|pg_prewarm|autoprewarm_\w+|pg_buffercache_evict\w*|pg_truncate_visibility_map|heap_force_\w+",
    r"brin_(de)?summarize_\w+|gin_clean_pending_list|binary_upgrade_\w+|pg_extension_config_dump",
    # Named locks.
    r"pg_(try_)?advisory_\w+",
    # SQL from a string.
    r"(query|cursor)_to_xml\w*|ts_stat|ts_rewrite|crosstab\d?|connectby|xpath_table|schedule_in_database",
)
# With those of CockroachDB and Redshift on the last line, and `{` for ODBC's escapes.
_OTHER_VERBS = (
    "alter analyse analyze call checkpoint close cluster comment copy create deallocate declare discard do drop "
    "execute fetch grant import listen load lock move notify prepare reassign refresh reindex repack reset revoke "
    "security set truncate unlisten vacuum wait { "
    "backup cancel export pause restore resume unload upsert use"
)

RULES = replace(
    STANDARD_SQL,
    dialect="postgres",
    lexicon=Lexicon(
        escape_strings=True, dollar_strings=True, unicode_names=True, nested_comments=True, line_ends="\n\r"
    ),
    privileged_functions="|".join(_PRIVILEGED),
    # An UPDATE of pg_settings is a SET. Other names with pg_ are left alone, as applications use them too.
    privileged_tables=(
        r"pg_catalog\..*|\.pg_(settings|db_role_setting|auth\w+|class|attribute|attrdef|proc|database|namespace"
        r"|index|constraint|trigger|rewrite|type|enum|policy|depend|inherits|statistic"
        r"|largeobject\w*|user_mapping|extension)"
    ),
    sequence_functions="nextval",
    dotted_calls=True,
    # UESCAPE can spell any function's name.
    privileged_phrases=r'" uescape|cron \. (un)?schedule',
    standalone=(
        r"vacuum|(create|drop) (database|tablespace|subscription)|alter system|discard all|cluster|reindex"
        r"|(create|create unique|drop) index concurrently|alter database \S+ set tablespace"
        r"|alter table .* detach partition .* concurrently"
    ),
    transactional_ddl=True,
    name_case="lower",
    system_tables=r"(information_schema|pg_\w+)\..*|\.pg_.*",
    catalog_functions=(
        r"(table|schema|database)_to_xml\w*|to_reg\w+|has_\w+_privilege|\w+_description|row_security_active|lo_get|loread"
        r"|pg_(?!typeof|size_pretty|size_bytes|column_size|sleep|backend_pid|input_is_valid)\w+|pgstat\w+|pgrowlocks"
        r"|bt_\w+|heap_\w+|verify_heapam|currtid2|reg(class|type)(in|out)?|format_type"
    ),
    unparsed_phrases=r"overriding (system|user) value",
    sample="SELECT {columns} FROM {table} LIMIT {rows}",
    lower_case='lower(CAST({} AS text) COLLATE "default")',  # LIKE refuses a nondeterministic collation.
    open_reports=(r"show (all|server_version(_num)?|server_encoding|timezone|time zone|datestyle)",),
    plans_writes=True,
    local_file_phrases=(
        r"(?<=^ )(copy(?= .*\b(from|to) (program|'|e '|u & ') )|load)"
        r"|(pg_read_(binary_)?file|pg_ls_dir|pg_stat_file|pg_file_\w+|lo_(im|ex)port)(?= \()"
    ),
    other_verbs=frozenset(_OTHER_VERBS.split()),
    committing_verbs=frozenset({"call", "do"}),
    numbered_markers=r"\$\d+",
    # EXPLAIN QUERY PLAN is a common slip, which the server's own error explains best.
    explain_options=frozenset({"analyze", "analyse", "verbose", "query", "plan"}),
    sequence_values=r"(currval|lastval) \(",
    system_columns=frozenset({"ctid", "xmin", "xmax", "tableoid"}),
    longest_name=63,  # The server reads no further.
    made_up_names=r"column\d+",
    proposed_rows=frozenset({"excluded"}),
)

# With standard_conforming_strings off.
BACKSLASH_RULES = replace(RULES, lexicon=replace(RULES.lexicon, backslash_escapes=True))
