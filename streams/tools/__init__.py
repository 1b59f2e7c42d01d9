"""Implementations of the topic commands."""
