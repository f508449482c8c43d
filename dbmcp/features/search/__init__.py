"""Finds the tables for a question, by their words and by their meaning."""
