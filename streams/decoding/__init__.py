"""Decodes Kafka messages into records."""
