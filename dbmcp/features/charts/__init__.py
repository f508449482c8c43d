"""Turns a result into a picture. Only `drawing`, `marks` and `axes` import the plotting library."""
