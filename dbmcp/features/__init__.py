"""One folder for each feature, with its tools and their logic. No feature imports another."""
