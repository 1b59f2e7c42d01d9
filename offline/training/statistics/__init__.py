"""Interaction counts."""
