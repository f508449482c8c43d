"""Holds a statement to the hidden tables and masked columns of its source. Imported only where there is a policy.

`check.check_policy` is the way in. It has `dbmcp.sql.resolver` read the statement warily, and then checks each part:

    queries       WITH, SELECT, set operations and brackets
    from_clause   tables, derived tables and joins
    select_list   the columns of a result, which is the one place where a masked column may stand
    column_usage  every other expression
    pseudonyms    the further uses of a column with a pseudonym, and `certainty` of the names in them
    positions     ORDER BY 2 and its like
    writes        INSERT, UPDATE, DELETE and MERGE

Each raises if its part breaks the policy, and otherwise notes its `findings`. At the end, `review` judges what only
all the findings together show.

Two kinds of statement have no tree: `reports` such as SHOW, and `unparsed` reads. Both are judged by their tokens.
"""
