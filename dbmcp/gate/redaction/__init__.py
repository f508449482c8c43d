"""Takes values and hidden names out of SQL and plans before they are shown or kept."""
