"""Writes, with their bounds, approvals, previews and undo."""
