"""Processes one batch."""
