"""Reads: on a database, and over kept results."""
