"""A team's notes, and the file that holds them."""
