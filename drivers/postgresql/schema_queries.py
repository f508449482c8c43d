"""The queries that describe a PostgreSQL database, for every version from 9.5.

`{tables}` is the condition on a relation `c` in its schema `n`, and `{schemas}` that on `n` alone. `{10:a|b}` stands
for `a` from version 10, and for `b` before.
"""

from .definitions import IS_OWN_TRIGGER, collation

CLASSES = "pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace"


def is_users(catalog: str, oid: str, kinds: str = "'e', 'i'") -> str:
    """It did not come with an extension, and is no part of another object."""
    return f"""{oid} NOT IN (SELECT objid FROM pg_catalog.pg_depend
        WHERE classid = 'pg_catalog.{catalog}'::regclass AND deptype IN ({kinds}))"""


def _comment(catalog: str, oid: str, number: str = "0") -> str:
    return f"""(SELECT description FROM pg_catalog.pg_description
        WHERE (objoid, classoid, objsubid) = ({oid}, 'pg_catalog.{catalog}'::regclass, {number}))"""


def _rights(acl: str, kind: str, owner: str) -> str:
    """Three columns: the list, that of a new object, and its owner."""
    usual = f"""CASE WHEN {acl} IS NOT NULL THEN acldefault({kind}::"char", {owner})::text END"""
    return f"{acl}::text, {usual}, pg_get_userbyid({owner})::text"


def _sorted(array: str) -> str:
    return f"(SELECT string_agg(x, ', ' ORDER BY x) FROM unnest({array}) x)"


def _names(table: str, numbers: str) -> str:
    return f"""(SELECT string_agg(attname::text, chr(31) ORDER BY place)
        FROM unnest({numbers}) WITH ORDINALITY k(number, place)
        JOIN pg_catalog.pg_attribute ON (attrelid, attnum) = ({table}, number))"""


_NO_RIGHTS = "NULL::text, NULL::text, NULL::text"
_IS_TABLE = "c.relkind IN ('r', 'p', 'f')"

RELATIONS = f"""
    SELECT c.relkind::text, nspname::text, c.relname::text, concat_ws(' ',
        CASE c.relpersistence WHEN 'u' THEN 'UNLOGGED' WHEN 't' THEN 'TEMPORARY' END,
        'OF ' || nullif(c.reloftype, 0)::regtype,
        (SELECT {{10:CASE WHEN c.relispartition THEN 'PARTITION OF ' ELSE 'INHERITS ' END|'INHERITS '}}
            || string_agg(inhparent::regclass::text, ', ' ORDER BY inhseqno)
            FROM pg_catalog.pg_inherits WHERE inhrelid = c.oid),
        {{10:pg_get_expr(c.relpartbound, c.oid), 'PARTITION BY ' || pg_get_partkeydef(c.oid),|}}
        (SELECT 'USING ' || amname FROM pg_catalog.pg_am WHERE oid = c.relam AND amname <> 'heap'),
        (SELECT concat_ws(' ', 'SERVER ' || srvname, 'OPTIONS (' || (
                SELECT string_agg(x, ', ' ORDER BY x) FROM unnest(ftoptions) x
                WHERE x ~ '^(schema|table)_name=') || ')')
            FROM pg_catalog.pg_foreign_table JOIN pg_catalog.pg_foreign_server s ON s.oid = ftserver
            WHERE ftrelid = c.oid),
        'WITH (' || {_sorted("c.reloptions")} || ')',
        CASE WHEN c.relkind IN ('r', 'p') THEN CASE c.relreplident
            WHEN 'f' THEN 'REPLICA IDENTITY FULL' WHEN 'n' THEN 'REPLICA IDENTITY NOTHING'
            WHEN 'i' THEN (SELECT 'REPLICA IDENTITY USING INDEX ' || indexrelid::regclass FROM pg_catalog.pg_index
                WHERE indrelid = c.oid AND indisreplident) END END,
        CASE WHEN c.relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
        CASE WHEN c.relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END,
        CASE WHEN c.relkind IN ('v', 'm') THEN 'AS ' || ltrim(pg_get_viewdef(c.oid, true)) END
    ), {_comment("pg_class", "c.oid")}, {_rights("c.relacl", "'r'", "c.relowner")},
    CASE WHEN c.relkind IN ('v', 'm') THEN (SELECT string_agg(attname::text, chr(31) ORDER BY attnum)
        FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attnum > 0) END
    FROM {CLASSES} WHERE c.relkind IN ('r', 'p', 'f', 'v', 'm') AND {{tables}}
"""
# A column that a partition, an heir or a view merely repeats is left out.
# Whether a column says more than its view's query or its parent table does.
_IS_OWN_COLUMN = f"""
    CASE
        WHEN NOT {_IS_TABLE} THEN adbin IS NOT NULL
        WHEN a.attislocal THEN true
        ELSE NOT EXISTS (
            SELECT FROM pg_catalog.pg_inherits
            JOIN pg_catalog.pg_attribute p ON (p.attrelid, p.attname) = (inhparent, a.attname)
            LEFT JOIN pg_catalog.pg_attrdef e ON (e.adrelid, e.adnum) = (p.attrelid, p.attnum)
            WHERE inhrelid = c.oid AND p.attnotnull = a.attnotnull
                AND pg_get_expr(e.adbin, e.adrelid) IS NOT DISTINCT FROM pg_get_expr(d.adbin, d.adrelid)
        )
    END
"""
COLUMNS = f"""
    SELECT nspname::text, c.relname::text, a.attname::text, format_type(a.atttypid, a.atttypmod), a.attnotnull,
        concat_ws(' ',
            CASE WHEN a.attcollation <> t.typcollation THEN {collation("a.attcollation", "t.typcollation")} END,
            CASE WHEN a.attstorage <> t.typstorage THEN 'STORAGE ' || CASE a.attstorage
                WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN' ELSE 'EXTENDED' END END,
            {{14:CASE a.attcompression WHEN 'p' THEN 'COMPRESSION pglz' WHEN 'l' THEN 'COMPRESSION lz4' END,|}}
            'STATISTICS ' || nullif(a.attstattarget, -1), 'SET (' || array_to_string(a.attoptions, ', ') || ')',
            {{10:CASE a.attidentity WHEN 'a' THEN 'GENERATED ALWAYS AS IDENTITY'
                WHEN 'd' THEN 'GENERATED BY DEFAULT AS IDENTITY' END,|}}
            CASE {{12:a.attgenerated|''::text}} WHEN '' THEN 'DEFAULT ' || pg_get_expr(adbin, adrelid, true)
                WHEN 's' THEN 'GENERATED ALWAYS AS (' || pg_get_expr(adbin, adrelid, true) || ') STORED'
                ELSE 'GENERATED ALWAYS AS (' || pg_get_expr(adbin, adrelid, true) || ') VIRTUAL' END
        ), description, a.attacl::text, {_IS_OWN_COLUMN}
    FROM {CLASSES} JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid
    JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
    LEFT JOIN pg_catalog.pg_attrdef d ON (adrelid, adnum) = (a.attrelid, a.attnum)
    LEFT JOIN pg_catalog.pg_description
        ON (objoid, classoid, objsubid) = (c.oid, 'pg_catalog.pg_class'::regclass, a.attnum)
    WHERE c.relkind IN ('r', 'p', 'f', 'v', 'm') AND {{tables}} AND a.attnum > 0 AND NOT a.attisdropped
        AND (description IS NOT NULL OR a.attacl <> '{{}}' OR {_IS_OWN_COLUMN})
    ORDER BY a.attrelid, a.attnum
"""
CONSTRAINTS = f"""
    SELECT contype::text, nspname::text, c.relname::text, conname::text,
        pg_get_constraintdef(o.oid, true) || coalesce((SELECT ' WITH (' || {_sorted("reloptions")} || ')'
            FROM pg_catalog.pg_class WHERE oid = conindid AND contype IN ('p', 'u')), ''),
        coalesce({_comment("pg_constraint", "o.oid")},
            CASE WHEN contype <> 'f' THEN {_comment("pg_class", "conindid")} END),
        CASE WHEN contype IN ('p', 'u', 'f') THEN {_names("conrelid", "conkey")} END,
        (SELECT nspname::text FROM pg_catalog.pg_namespace WHERE oid = f.relnamespace), f.relname::text,
        CASE WHEN contype = 'f' THEN {_names("confrelid", "confkey")} END
    FROM {CLASSES} JOIN pg_catalog.pg_constraint o ON conrelid = c.oid
    LEFT JOIN pg_catalog.pg_class f ON f.oid = confrelid
    WHERE {{tables}} AND (contype IN ('p', 'u', 'c', 'x', 'f') OR contype = 'n' AND NOT convalidated)
        AND coninhcount = 0 {{11:AND conparentid = 0|}}
"""
INDEXES = f"""
    SELECT nspname::text, c.relname::text, i.relname::text, concat_ws(' ',
            CASE WHEN indisunique THEN 'UNIQUE' END,
            substring(pg_get_indexdef(indexrelid, 0, true) FROM ' (USING [a-z_0-9]+ [(].*)'),
            CASE WHEN NOT indisvalid THEN 'INVALID' END, CASE WHEN indisclustered THEN 'CLUSTER' END
        ), {_comment("pg_class", "i.oid")},
        CASE WHEN indisunique AND indpred IS NULL AND indexprs IS NULL
            THEN {_names("indrelid", "(indkey::int2[])[0:{11:indnkeyatts|indnatts} - 1]")} END
    FROM {CLASSES} JOIN pg_catalog.pg_index ON indrelid = c.oid JOIN pg_catalog.pg_class i ON i.oid = indexrelid
    WHERE {{tables}} AND indexrelid NOT IN (SELECT inhrelid FROM pg_catalog.pg_inherits)
        AND indexrelid NOT IN (SELECT conindid FROM pg_catalog.pg_constraint WHERE contype IN ('p', 'u', 'x'))
"""
TRIGGERS = f"""
    SELECT nspname::text, c.relname::text, tgname::text, concat_ws(' ', pg_get_triggerdef(o.oid, true),
            CASE tgenabled WHEN 'D' THEN 'DISABLED' WHEN 'R' THEN 'ENABLED REPLICA' WHEN 'A' THEN 'ENABLED ALWAYS' END
        ), {_comment("pg_trigger", "o.oid")},
        (SELECT nspname::text FROM pg_catalog.pg_namespace WHERE oid = pronamespace), proname::text
    FROM {CLASSES} JOIN pg_catalog.pg_trigger o ON tgrelid = c.oid JOIN pg_catalog.pg_proc p ON p.oid = tgfoid
    WHERE {{triggers}} AND {IS_OWN_TRIGGER.format("o")}
"""
ROUTINES = f"""
    SELECT o.oid::bigint, {{11:prokind::text|CASE WHEN proisagg THEN 'a' ELSE 'f' END}}, nspname::text, proname::text,
        oidvectortypes(proargtypes), CASE WHEN {{11:prokind <> 'a'|NOT proisagg}} THEN pg_get_functiondef(o.oid) END,
        {_comment("pg_proc", "o.oid")}, has_function_privilege(o.oid, 'EXECUTE'), {_rights("proacl", "'f'", "proowner")}
    FROM pg_catalog.pg_proc o JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace
    WHERE {{schemas}} AND {is_users("pg_proc", "o.oid")}
"""
TYPES = f"""
    SELECT o.oid::bigint, nspname::text, typname::text, nullif(concat_ws('; ', {_comment("pg_type", "o.oid")},
            (SELECT string_agg(attname || ': ' || col_description(attrelid, attnum), '; ' ORDER BY attname)
                FROM pg_catalog.pg_attribute WHERE attrelid = typrelid AND attnum > 0),
            (SELECT string_agg(conname || ': ' || {_comment("pg_constraint", "k.oid")}, '; ' ORDER BY conname)
                FROM pg_catalog.pg_constraint k WHERE contypid = o.oid)), ''),
        {_rights("typacl", "'T'", "typowner")}
    FROM pg_catalog.pg_type o JOIN pg_catalog.pg_namespace n ON n.oid = typnamespace
    WHERE {{schemas}} AND typisdefined AND {is_users("pg_type", "o.oid")}
"""
SEQUENCES = f"""
    SELECT c.oid::bigint, nspname::text, c.relname::text, t.relname::text, attname::text, format_type(atttypid, NULL),
        c.relpersistence = 'u' AND t.oid IS NULL,
        {{10:(SELECT row_to_json(s)::text FROM (SELECT *, format_type(seqtypid, NULL) AS type
            FROM pg_catalog.pg_sequence WHERE seqrelid = c.oid) s)|NULL::text}},
        {_comment("pg_class", "c.oid")}, t.oid IS NOT NULL OR has_sequence_privilege(c.oid, 'USAGE, SELECT, UPDATE'),
        {_rights("c.relacl", "'s'", "c.relowner")}
    FROM {CLASSES}
    LEFT JOIN pg_catalog.pg_depend ON (classid, objid) = ('pg_catalog.pg_class'::regclass, c.oid)
        AND refclassid = 'pg_catalog.pg_class'::regclass AND deptype IN ('a', 'i')
    LEFT JOIN pg_catalog.pg_class t ON t.oid = refobjid
    LEFT JOIN pg_catalog.pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
    WHERE c.relkind = 'S' AND {{tables}}
"""
DEFAULT_PRIVILEGES = """
    SELECT coalesce(nspname::text, ''), defaclobjtype::text, defaclrole = datdba, defaclacl::text,
        CASE WHEN defaclnamespace = 0
            THEN acldefault(translate(defaclobjtype::text, 'S', 's')::"char", defaclrole)::text
        END, pg_get_userbyid(defaclrole)::text
    FROM pg_catalog.pg_default_acl LEFT JOIN pg_catalog.pg_namespace n ON n.oid = defaclnamespace,
        pg_catalog.pg_database WHERE datname = current_database()
"""


def _other(
    kind: str, catalog: str, name: str, definition: str, *, schema: str = "", table: str = "", where: str = "true"
) -> str:
    """The objects `o` of a catalog, each in the `schema` or on the `table` with that oid, or in neither."""
    joins, names = "", "''::text, ''::text"
    if table:
        joins, names = f"JOIN ({CLASSES}) ON c.oid = {table} AND {{tables}}", "nspname::text, c.relname::text"
    elif schema:
        joins, names = f"JOIN pg_catalog.pg_namespace n ON n.oid = {schema} AND {{schemas}}", "nspname::text, ''::text"
    return f"""
        SELECT '{kind}'::text, {names}, ({name})::text, ({definition})::text, {_comment(catalog, "o.oid")}, {_NO_RIGHTS}
        FROM pg_catalog.{catalog} o {joins} WHERE o.oid >= 16384 AND {where} AND {is_users(catalog, "o.oid")}"""


# Versions differ in who may create objects in `public`, and a dump may drop its comment.
_SCHEMAS = f"""
    SELECT 'schema'::text, nspname::text, ''::text, nspname::text, ''::text,
        nullif({_comment("pg_namespace", "n.oid")}, 'standard public schema'),
        {_rights("nspacl", "'n'", "nspowner")}
    FROM pg_catalog.pg_namespace n WHERE {{schemas}} AND nspname !~ '^pg_' AND {is_users("pg_namespace", "n.oid")}
"""
# An extension's version and comment are those that the server's package has.
_EXTENSIONS = f"""
    SELECT 'extension'::text, nspname::text, ''::text, extname::text, ''::text, NULL::text, {_NO_RIGHTS}
    FROM pg_catalog.pg_extension JOIN pg_catalog.pg_namespace n ON n.oid = extnamespace WHERE extname <> 'plpgsql'
"""
_POLICY = """concat_ws(' ', {10:CASE WHEN NOT polpermissive THEN 'AS RESTRICTIVE' END,|} 'FOR', CASE polcmd
        WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
    'TO', (SELECT string_agg(x, ', ' ORDER BY x) FROM (
        SELECT CASE r WHEN 0 THEN 'PUBLIC' ELSE pg_get_userbyid(r)::text END FROM unnest(polroles) r) roles(x)),
    'USING (' || pg_get_expr(polqual, polrelid, true) || ')',
    'WITH CHECK (' || pg_get_expr(polwithcheck, polrelid, true) || ')')"""
_EVENT_TRIGGER = f"""concat_ws(' ', 'ON', evtevent, 'WHEN TAG IN (' || {_sorted("evttags")} || ')',
    'EXECUTE FUNCTION', evtfoid::regproc, CASE WHEN evtenabled = 'D' THEN 'DISABLED' END)"""
_PUBLICATION = """concat_ws(' ', CASE WHEN puballtables THEN 'FOR ALL TABLES' END,
    (SELECT 'FOR TABLE ' || string_agg(x, ', ' ORDER BY x) FROM (
        SELECT prrelid::regclass::text FROM pg_catalog.pg_publication_rel WHERE prpubid = o.oid) tables(x)),
    CASE WHEN pubinsert THEN 'INSERT' END, CASE WHEN pubupdate THEN 'UPDATE' END,
    CASE WHEN pubdelete THEN 'DELETE' END)"""
_COLLATION = """concat_ws(' ', collcollate, nullif(collctype, collcollate), {15:row_to_json(o) ->> 'colliculocale',
    row_to_json(o) ->> 'colllocale',|} {12:CASE WHEN NOT collisdeterministic THEN 'NONDETERMINISTIC' END|NULL})"""
_CAST = """concat_ws(' ', 'WITH FUNCTION ' || nullif(castfunc, 0)::regprocedure,
    CASE castcontext WHEN 'a' THEN 'AS ASSIGNMENT' WHEN 'i' THEN 'AS IMPLICIT' END)"""
_SEARCH_MAP = """(SELECT string_agg(maptokentype || ' ' || mapdict::regdictionary, ', ' ORDER BY maptokentype, mapseqno)
    FROM pg_catalog.pg_ts_config_map WHERE mapcfg = o.oid)"""
_WRAPPER = "(SELECT 'FOREIGN DATA WRAPPER ' || fdwname FROM pg_catalog.pg_foreign_data_wrapper WHERE oid = srvfdw)"

OTHERS = [
    _SCHEMAS,
    _EXTENSIONS,
    _other("policy", "pg_policy", "polname", _POLICY, table="polrelid"),
    _other("rule", "pg_rewrite", "rulename", "pg_get_ruledef(o.oid, true)", table="ev_class"),
    _other("event trigger", "pg_event_trigger", "evtname", _EVENT_TRIGGER),
    _other("collation", "pg_collation", "collname", _COLLATION, schema="collnamespace"),
    _other("operator", "pg_operator", "o.oid::regoperator", "oprcode", schema="oprnamespace"),
    _other("cast", "pg_cast", "castsource::regtype || ' AS ' || casttarget::regtype", _CAST),
    _other("text search configuration", "pg_ts_config", "cfgname", _SEARCH_MAP, schema="cfgnamespace"),
    _other("text search dictionary", "pg_ts_dict", "dictname", "coalesce(dictinitoption, '')", schema="dictnamespace"),
    _other("server", "pg_foreign_server", "srvname", _WRAPPER),  # Its options are an address, and may hold a secret.
]
OTHERS_FROM_10 = [
    _other("statistics", "pg_statistic_ext", "stxname", "pg_get_statisticsobjdef(o.oid)", table="stxrelid"),
    _other("publication", "pg_publication", "pubname", _PUBLICATION),
]

# The relations that have one of the names, their partitions, and those that use any object with such a name.
AROUND = """
    WITH RECURSIVE names(name) AS (SELECT unnest(string_to_array(?, chr(31)))),
    named(oid) AS (
        SELECT oid FROM pg_catalog.pg_class WHERE lower(relname) IN (SELECT name FROM names)
        UNION SELECT c.oid FROM {classes} WHERE lower(nspname) IN (SELECT name FROM names) AND nspname <> 'public'
        UNION SELECT inhrelid FROM named JOIN pg_catalog.pg_inherits ON inhparent = named.oid
    ), used(oid) AS (
        SELECT oid FROM named
        UNION SELECT oid FROM pg_catalog.pg_proc WHERE oid >= 16384 AND lower(proname) IN (SELECT name FROM names)
        UNION SELECT oid FROM pg_catalog.pg_type WHERE oid >= 16384 AND lower(typname) IN (SELECT name FROM names)
    ), users(oid) AS (SELECT objid FROM pg_catalog.pg_depend WHERE refobjid IN (SELECT oid FROM used))
    SELECT oid::bigint FROM named
    UNION SELECT indrelid::bigint FROM pg_catalog.pg_index WHERE indexrelid IN (SELECT oid FROM named)
    UNION SELECT ev_class::bigint FROM pg_catalog.pg_rewrite WHERE oid IN (SELECT oid FROM users)
    UNION SELECT conrelid::bigint FROM pg_catalog.pg_constraint WHERE oid IN (SELECT oid FROM users)
    UNION SELECT polrelid::bigint FROM pg_catalog.pg_policy WHERE oid IN (SELECT oid FROM users)
    UNION SELECT oid::bigint FROM pg_catalog.pg_class WHERE relkind = 'S' AND oid IN (SELECT oid FROM users)
""".replace("{classes}", CLASSES)
