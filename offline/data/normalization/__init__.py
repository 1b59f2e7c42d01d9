"""Normalizes column names and cell values."""
