"""Record types, validation and JSON."""
