"""Runs the tasks of a pipeline, in local processes or on Ray, and checkpoints their results."""
