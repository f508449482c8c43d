"""An index of the words and joins of a catalog's tables."""
