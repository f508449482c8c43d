"""The tools of a document store."""
