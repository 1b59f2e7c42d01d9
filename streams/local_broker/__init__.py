"""Brokers for development."""
