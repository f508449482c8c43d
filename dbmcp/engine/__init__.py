"""The contract between the core and an engine. `dbmcp.plugin` publishes the part that is stable."""
