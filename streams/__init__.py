"""Kafka and Faust: the worker, its HTTP API, and the topic tools."""
