"""Follows the policy through stored SQL and foreign keys. Imported only where there is a policy.

    snapshot     the way in: all that a policy comes to in one snapshot of a database
    schema       that snapshot's tables and views, by name
    text         a definition's words, and its tree
    routines     the rule for routines, which views, triggers and callers' statements share
    hidden       the views and parents that are hidden with a denied table
    derived      the masked columns of each table, through views, generated columns and inheritance
    spread       the same through foreign keys, triggers and routines too
    forms        which masked columns show a pseudonym or their last characters, and which writes could choose one
    query        the stored columns behind each column of a view's query, as `dbmcp.sql.resolver` reads it
    values       the same for one expression
    origins      what that walk passes around
    copies       the columns that triggers and routines fill with masked values
    uses         which parts of a statement in such code read one
    assignments  where such a statement puts its values

The policy refuses a caller's query that computes with a masked column. A view is the owner's and cannot be refused, so
here such a column is masked in turn.
"""
