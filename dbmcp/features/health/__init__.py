"""A database's health, from its driver's checks."""
