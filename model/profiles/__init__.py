"""User state."""
