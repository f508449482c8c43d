"""The options, and what the server was started with."""
