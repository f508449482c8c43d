"""The words and habits that only some engines have, which the guard and the policy must know of."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Quirks:
    """One engine's departures from standard SQL. The defaults describe an engine that has none.

    Words are in lower case, and patterns are regular expressions, as in `Rules`.
    """

    # For the guard.
    explain_options: frozenset[str] = frozenset()  # Stand between EXPLAIN and its statement, outside brackets.
    plans_writes: bool = False  # The engine plans a write under its read-only lock, and runs nothing for it.
    pragma_verbs: frozenset[str] = frozenset()  # Read or write a setting, as `Rules.report_pragmas` tells apart.
    committing_verbs: frozenset[str] = frozenset()  # Run code that may commit, so a lone one gets no transaction.
    with_list_options: frozenset[str] = frozenset()  # Stand in a WITH list with a bracket, but with no AS.
    bare_calls: bool = False  # In a block of code, a procedure is called by its name alone.
    write_modifiers: str = ""  # A pattern for one of the phrases between a write's verb and its table.
    write_limits: frozenset[str] = frozenset()  # Follow a write's verb, and limit its rows.
    join_words: frozenset[str] = frozenset()  # Stand before a joined table, as JOIN does.
    returning_synonyms: frozenset[str] = frozenset()  # Begin the last clause of a write, as RETURNING does.
    output_clauses: frozenset[str] = frozenset()  # Return a write's rows, and stand before its WHERE.
    # A pattern for the phrases that reach a file. Even a server's files may be this machine's.
    local_file_phrases: str = ""

    # For the guard's hints. Neither changes the mode that a statement needs.
    other_verbs: frozenset[str] | None = None  # Begin every statement that is no read or row change; None if unknown.
    numbered_markers: str = ""  # A pattern for the engine's own parameter markers, such as $1.

    # Phrases that read what an earlier statement left on the session.
    insert_ids: str = ""  # The last id that the engine made. `SELECT phrase` gives 0 or NULL while there is none.
    sequence_values: str = ""  # The value that the session last took from a sequence.
    row_counts: str = ""  # The number of the previous statement's rows.
    fleeting_counts: str = ""  # The same, where any statement of dbmcp's own in between would replace it.
    user_variables: bool = False  # @name lasts for the session, and is NULL until it is set.

    # For the policy.
    key_aliases: frozenset[str] = frozenset()  # Names that may stand for a table's primary key.
    system_columns: frozenset[str] = frozenset()  # Every table has them, and no catalog lists them.
    longest_name: int | None = None  # The engine cuts or replaces a name of this length or more.
    made_up_names: str = ""  # A pattern for the names that the engine gives to unnamed columns.
    row_versions: frozenset[str] = frozenset()  # In a write, names for its table's rows, beside OLD and NEW.
    proposed_rows: frozenset[str] = frozenset()  # In an upsert, names for the row that was to be inserted.
    transparent_functions: str = ""  # A pattern for each function f where `ORDER BY f(2)` sorts by column 2.
    distinct_synonyms: frozenset[str] = frozenset()  # Follow SELECT, and mean DISTINCT.
    unnest_synonyms: frozenset[str] = frozenset()  # Other names of the function unnest.
    # Patterns for the whole outlines of reports that tell of no table, or only of the one in the group `table`.
    open_reports: tuple[str, ...] = ()


# For rules that do not say which quirks their engine has. It may have any that is known.
ANY_ENGINE = Quirks(
    explain_options=frozenset("analyze analyse verbose extended partitions query plan".split()),
    pragma_verbs=frozenset({"pragma"}),
    with_list_options=frozenset({"xmlnamespaces"}),
    write_modifiers=r"low_priority|high_priority|delayed|quick(?= from)|ignore|or \S+",
    write_limits=frozenset({"top"}),
    join_words=frozenset({"straight_join", "oj"}),
    returning_synonyms=frozenset({"return"}),
    output_clauses=frozenset({"output"}),
    local_file_phrases=(
        r"(?<=^ )(attach|install|load|put|get|backup|restore|(ex|im)port)|vacuum( \S+)? into|(in|out)file"
        r"|(file|load_extension|(read|write)file)(?= \()"
    ),
    key_aliases=frozenset("rowid _rowid_ _rowid oid docid $identity $rowguid identitycol rowguidcol".split()),
    system_columns=frozenset("rowid _rowid_ ctid xmin xmax tableoid".split()),
    longest_name=63,
    made_up_names=r"(column|name_exp_|col)\d+",
    row_versions=frozenset({"inserted", "deleted"}),
    proposed_rows=frozenset({"excluded"}),
    transparent_functions=r"(?s).*likel.*",
    distinct_synonyms=frozenset({"distinctrow"}),
    unnest_synonyms=frozenset({"unlist"}),
)
