"""The optional part of a driver that tells what a write changes: `contract.py` is where it begins."""
