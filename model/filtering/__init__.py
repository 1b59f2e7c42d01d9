"""Evaluates filters on the items and on a user's attributes."""
