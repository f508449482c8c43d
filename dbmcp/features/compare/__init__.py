"""compare_schemas."""
