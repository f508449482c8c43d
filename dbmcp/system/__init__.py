"""Plumbing: logs, secrets, JSON and temporary folders."""
