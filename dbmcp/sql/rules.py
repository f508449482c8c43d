"""A SQL dialect, as data. A driver states how its engine differs from standard SQL."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal, NamedTuple


class Token(NamedTuple):
    """A word, name, value or symbol of SQL, as the engine would cut it. Spaces and comments make no tokens.

    `start` and `end` are its offsets in the text.
    """

    kind: Literal["word", "quoted", "string", "number", "symbol", "placeholder"]
    key: str  # A word in lower case, or a symbol; empty for the other kinds, so that they never match a keyword.
    name: str  # A word, quoted name or placeholder as written, without quotes and escapes.
    start: int
    end: int
    gate: str = ""  # The version test of the executable comment that holds it: "50000" in `/*!50000 code */`.


key_of: Callable[[Token], str] = attrgetter("key")


@dataclass(frozen=True)
class Lexicon:
    """Where a dialect's strings, names and comments begin and end. The defaults are standard SQL.

    The guard judges the tokens that this gives, so it must match the engine exactly.
    """

    string_quotes: str = "'"
    name_quotes: str = '"'  # Any of " ` [
    backslash_escapes: bool = False  # In every string.
    backslash_names: bool = False  # In a quoted name too.
    escape_strings: bool = False  # E'a\'b'
    dollar_strings: bool = False  # $tag$a$tag$
    q_strings: bool = False  # q'[a]'
    unicode_names: bool = False  # U&"\0061"
    doubled_bracket: bool = False  # [a]]b]
    nested_comments: bool = False
    hash_comments: bool = False
    slash_comments: bool = False  # // to the end of the line
    dash_comment_needs_space: bool = False
    executable_comments: bool = False  # /*!50000 code */
    line_ends: str = "\n"  # What ends a line comment.
    extra_spaces: str = ""  # Skipped between tokens, yet part of a word that has begun.
    unicode_spaces: bool = False  # Every Unicode space separates words.
    word_symbols: str = ""  # Symbols that may begin or continue a word.
    digits_begin_words: bool = False  # 2024_sales
    unclear_tokens: str = ""  # A pattern for words and symbols that the engine may cut otherwise. They are refused.
    # For a dialect that is not known: refuse text that engines read in different ways.
    refuse_ambiguous: bool = False

    @property
    def differs_in_strings(self) -> bool:
        """Whether a string can have escapes or quotes that standard SQL lacks."""
        return self.backslash_escapes or self.escape_strings or self.dollar_strings or self.q_strings


@dataclass(frozen=True, eq=False)
class Rules:
    """A dialect, as the guard and the policy need to know it: how it is written, and which mode its statements need.

    A driver sets the fields in which its engine differs from standard SQL. A statement that no field describes needs
    `full`. Patterns are regular expressions over lower-case text, matched whole, and an empty one matches nothing.

    The defaults allow for the odd words of any engine, which is safe but may refuse a little too much. A driver that
    lists all of its engine's own starts from `STANDARD_SQL` instead, with `dataclasses.replace`.
    """

    dialect: str = ""  # sqlglot's name for it.
    lexicon: Lexicon = Lexicon()

    query_verbs: frozenset[str] = frozenset({"select", "values", "table"})
    write_verbs: frozenset[str] = frozenset({"insert", "update", "delete", "merge"})
    write_clauses: frozenset[str] = frozenset()  # Reserved words, beyond the standard's, that begin a part of a write.
    report_verbs: frozenset[str] = frozenset({"show"})  # Reads that hold no other statement.
    explain_verbs: frozenset[str] = frozenset({"explain"})  # Need what the statement after them needs.
    describe_verbs: frozenset[str] = frozenset({"describe", "desc"})  # The same, or take a table's name.
    select_into: bool = True  # INTO in a query names a table, a file or a variable to write.
    report_pragmas: str = ""  # Read, with or without an argument.
    setting_pragmas: str = ""  # Read without an argument, and write with one.

    privileged_functions: str = ""  # Need full when called.
    privileged_names: str = ""  # Need full wherever they stand.
    privileged_tables: str = ""  # Need full when written. As `schema.table` and as `.table`.
    call_phrases: tuple[str, ...] = ("call",)  # Stand before a procedure's name, and call it.
    system_routines: str = ""  # The engine's own, which a bare name reaches.
    sequence_functions: str = ""  # Need readwrite when called.
    dotted_calls: bool = False  # `value.f` calls f(value).
    # Phrases are searched for in a statement's keys joined by spaces, with ' for a string and " for a quoted name.
    privileged_phrases: str = ""
    writing_phrases: str = r"for (no key )?update|for (key )?share|lock in share mode|next value for"

    # These match the beginning of those joined keys.
    standalone: str = ""  # Cannot run in a transaction.
    blocks: str = (  # Hold statements of their own, up to a last END.
        r"(create|alter|recreate)( (?!table |view |index )\S+){0,12}? (trigger|procedure|proc|function|event|package)"
    )
    blocks_with_placeholders: str = ""  # The blocks in which `:name` is a placeholder, and no variable of the body.
    blocks_run_to_end: bool = False  # A block is the whole rest of the text.
    blocks_keep_semicolon: bool = False  # A block's last `;` is part of it.
    # For a dialect in which a statement may follow another with no `;`.
    split_unterminated: Callable[[Sequence[Token]], list[Sequence[Token]]] | None = None
    transactional_ddl: bool = False
    indexes_in_tables: bool = False  # Among a table's columns, KEY and INDEX begin an index.
    transactional_writes: bool = True  # False where every statement commits by itself.
    mixed_storage: bool = False  # Some tables may have no transactions.

    # What stands for the bracket of `IN (:ids)` and of `NOT IN (:ids)` when the list is empty.
    empty_lists: tuple[str, str] = ("(NULL) IS TRUE", "(NULL) IS NOT FALSE")
    # How the engine reads an unquoted table name: folded, as written, or with case never mattering.
    name_case: Literal["lower", "upper", "exact", "ignored"] = "ignored"
    system_tables: str = r"information_schema\..*"  # As `schema.table` and as `.table`. Closed under a policy.
    catalog_functions: str = ""  # Tell of tables that they name in a string or by number. Closed under a policy.
    closed_phrases: str = ""  # Change what a query shows in ways that the policy cannot follow. Closed under one.
    one_row_tables: str = ""  # Such as DUAL, which holds nothing to hide.
    unparsed_phrases: str = ""  # Name no table or column, and are left out for sqlglot, which does not know them.
    tables_as_values: bool = False  # `x IN name` and `FROM name(...)` can read a table.
    using_columns_first: bool = True  # In `SELECT *` over a join with USING; otherwise they keep their place.
    right_join_leads: bool = False  # There, the right table of a RIGHT JOIN comes before the left.
    nested_with_sees_outer: bool = True  # False where, in a nested WITH, an outer item's name may be a table's.
    with_binds_late: bool = False  # A WITH item's outer columns are those of the place where it is used.
    aliases_first: bool = False  # An alias holds in every clause of its query, where it beats a column.
    with_values: bool = False  # A WITH item can be `value AS name`. The list then ends at the first SELECT.
    unlisted_columns: bool = False  # A table has columns that no catalog lists, and that are made of its values.
    unnest_spreads: bool = False  # In a select list, unnest can give several columns.
    sample: str = "SELECT {columns} FROM {table}"  # A table's first {rows} rows; fetching stops there anyway.
    # For a dialect whose variables last for one text. It is given the runs of tokens between semicolons. If they only
    # prepare and run a read, it gives them back as one statement whose first key is one of `report_verbs`.
    join_reading_script: Callable[[Sequence[Sequence[Token]]], Sequence[Token] | None] | None = None
    lower_case: str = "LOWER({})"  # A column of any text type, in lower case and fit for LIKE.
    like_symbols: str = "%_"  # What has a meaning in a pattern for LIKE.

    # For the checks on a query's meaning, which confirm on the data what these make them suspect.
    integer_division: bool = True  # 1 / 2 is 0.
    integer_average: bool = False  # The average of 1 and 2 is 1.
    as_fraction: str = "1.0 * {}"  # A whole number, in a type whose quotients keep their digits.
    dates_have_times: bool = False  # A column of the type DATE may hold a time of day.
    loose_types: bool = False  # A value's type is its own and not its column's, and every float has 64 bits.
    row_number: str = "ROW_NUMBER() OVER ()"  # Numbers rows in any order.

    # Words that only some engines have. Each default holds those of every known engine.
    # Stand between EXPLAIN and its statement, outside brackets.
    explain_options: frozenset[str] = frozenset("analyze analyse verbose extended partitions query plan".split())
    explain_settings: bool = False  # So does a list of `name = value`.
    plans_writes: bool = False  # The engine plans a write under its read-only lock, and runs nothing for it.
    # Read or write a setting, as `Rules.report_pragmas` tells apart.
    pragma_verbs: frozenset[str] = frozenset({"pragma"})
    committing_verbs: frozenset[str] = frozenset()  # Run code that may commit, so a lone one gets no transaction.
    # Stand in a WITH list with a bracket, but with no AS.
    with_list_options: frozenset[str] = frozenset({"xmlnamespaces"})
    bare_calls: bool = False  # In a block of code, a procedure is called by its name alone.
    # A pattern for one of the phrases between a write's verb and its table.
    write_modifiers: str = r"low_priority|high_priority|delayed|quick(?= from)|ignore|or \S+"
    write_limits: frozenset[str] = frozenset({"top"})  # Follow a write's verb, and limit its rows.
    # Stand before a joined table, as JOIN does.
    join_words: frozenset[str] = frozenset({"straight_join", "oj"})
    # Begin the last clause of a write, as RETURNING does.
    returning_synonyms: frozenset[str] = frozenset({"return"})
    # Return a write's rows, and stand before its WHERE.
    output_clauses: frozenset[str] = frozenset({"output"})
    # A pattern for the phrases that reach a file. Even a server's files may be this machine's.
    local_file_phrases: str = (
        r"(?<=^ )(attach|install|load|put|get|backup|restore|(ex|im)port)|vacuum( \S+)? into|(in|out)file"
        r"|(file|load_extension|(read|write)file)(?= \()"
    )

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
    # Names that may stand for a table's primary key.
    key_aliases: frozenset[str] = frozenset(
        "rowid _rowid_ _rowid oid docid $identity $rowguid identitycol rowguidcol".split()
    )
    # Every table has them, and no catalog lists them.
    system_columns: frozenset[str] = frozenset("rowid _rowid_ ctid xmin xmax tableoid".split())
    longest_name: int | None = 63  # The engine cuts or replaces a name of this length or more.
    # A pattern for the names that the engine gives to unnamed columns.
    made_up_names: str = r"(column|name_exp_|col)\d+"
    # In a write, names for its table's rows, beside OLD and NEW.
    row_versions: frozenset[str] = frozenset({"inserted", "deleted"})
    # In an upsert, names for the row that was to be inserted.
    proposed_rows: frozenset[str] = frozenset({"excluded"})
    # A pattern for each function f where `ORDER BY f(2)` sorts by column 2.
    transparent_functions: str = r"(?s).*likel.*"
    distinct_synonyms: frozenset[str] = frozenset({"distinctrow"})  # Follow SELECT, and mean DISTINCT.
    unnest_synonyms: frozenset[str] = frozenset({"unlist"})  # Other names of the function unnest.
    # Patterns for the whole outlines of reports that tell of no table, or only of the one in the group `table`.
    open_reports: tuple[str, ...] = ()

    def quote(self, name: str) -> str:
        """The name in the dialect's quotes, so that the engine reads it exactly as it is."""
        opening = self.lexicon.name_quotes[0]
        closing = "]" if opening == "[" else opening
        if self.lexicon.backslash_names:
            name = name.replace("\\", "\\\\")
        return opening + name.replace(closing, closing * 2) + closing


# An engine that has none of the words that only some have.
STANDARD_SQL = Rules(
    explain_options=frozenset(),
    pragma_verbs=frozenset(),
    with_list_options=frozenset(),
    write_modifiers="",
    write_limits=frozenset(),
    join_words=frozenset(),
    returning_synonyms=frozenset(),
    output_clauses=frozenset(),
    local_file_phrases="",
    key_aliases=frozenset(),
    system_columns=frozenset(),
    longest_name=None,
    made_up_names="",
    row_versions=frozenset(),
    proposed_rows=frozenset(),
    transparent_functions="",
    distinct_synonyms=frozenset(),
    unnest_synonyms=frozenset(),
)
