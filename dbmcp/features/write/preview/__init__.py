"""A dry run: the rows that a write would change."""
