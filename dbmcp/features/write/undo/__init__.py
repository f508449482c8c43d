"""Records the rows that a write changes, keeps them on disk, and puts them back."""
