"""What a driver needs in order to record the rows that a write changes."""
