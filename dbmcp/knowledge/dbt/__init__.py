"""The descriptions and joins of a dbt project."""
