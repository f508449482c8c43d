"""MCP resources: one handler per URI scheme, and a registry that lists and reads across them."""
