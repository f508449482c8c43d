"""Lets a model save what a team knows."""
