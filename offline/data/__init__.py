"""Validated events from files."""
