"""`dbmcp scan`: the columns that hold personal data or secrets."""
