"""Descriptions of a database's objects: how two sets of them differ, what uses what, and what DDL would change."""
