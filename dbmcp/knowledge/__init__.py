"""What is known of tables beyond the catalog: notes, a dbt project, and an index of their words."""
