"""Checks on a query's meaning: a read can be valid and still give the wrong number.

A suspicion comes from the text and the catalog, and is confirmed on the data by a query of dbmcp's own, a probe.

    screen      the kinds of mistake that a statement's tokens leave open. Most statements end here
    checking    runs the checks of one call, within their time, and adds them to its answer
    looking     all that the checks ask of the database
    memory      what is remembered for a catalog: the texts that are sound, and its views' definitions
    analysis    parses and resolves a statement, and asks each kind for its suspicions
    context     what each kind is given, and the suspicion that it gives back
    effort      bounds the work on a tree
    trees       a statement's tree, fit to be written out again
    probes      writes queries over the rows that a query reads
    conditions  finds a query's conditions, and counts the rows that one misses
    grain       which tables' rows a query joins, and which of them the keys prove single
    keys        keys and marks of deletion, declared or known by their names
    repeats     measures how often joins repeat the rows under an aggregate
    near_texts  looks for the other spellings of a text

Each other file is one kind.
"""
