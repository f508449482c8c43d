"""Kept results: true pages, and the whole result for a chart, an export or another query."""
