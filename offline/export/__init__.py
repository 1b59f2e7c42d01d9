"""Batch export of every user's list."""
