"""Inputs and buffers that the pipeline stages share."""
