"""Runs the five stages for a batch of users."""
