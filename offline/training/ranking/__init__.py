"""Trains the scorer's weights."""
