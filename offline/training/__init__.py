"""Trains a bundle from an event log. `pipeline.py` gives the order of the steps."""
