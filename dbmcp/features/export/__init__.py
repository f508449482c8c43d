"""Saves results as files."""
