"""Opens a database, and lists and describes what it holds."""
