"""The Confluent wire format: the schema registry, and one codec for each type of schema."""
