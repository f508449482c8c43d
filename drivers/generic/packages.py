"""What to install for a URL whose dialect is missing."""

from dbmcp.plugin import InvalidArgument

PACKAGES = {
    "awsathena": "pyathena",
    "bigquery": "sqlalchemy-bigquery",
    "cockroachdb": "sqlalchemy-cockroachdb",
    "crate": "sqlalchemy-cratedb",
    "databricks": "databricks-sqlalchemy",
    "db2": "ibm-db-sa",
    "hana": "sqlalchemy-hana",
    "hive": '"pyhive[hive_pure_sasl]"',
    "libsql": "sqlalchemy-libsql",
    "presto": '"pyhive[presto]"',
    "redshift": "sqlalchemy-redshift",
    "snowflake": "snowflake-sqlalchemy",
    "trino": "trino",
}
_SPEAK_POSTGRESQL = ("cockroachdb", "redshift")


def not_installed(scheme: str, name: str) -> InvalidArgument:
    """The error for a URL's `scheme`, whose dialect is `name` in PACKAGES."""
    hint = f"Install its SQLAlchemy dialect beside dbmcp: pip install {PACKAGES[name]}"
    if name in _SPEAK_POSTGRESQL:
        hint += ". Or try postgresql://, as this engine speaks PostgreSQL's protocol."
    return InvalidArgument(f"No driver is installed for {scheme}.", hint)
