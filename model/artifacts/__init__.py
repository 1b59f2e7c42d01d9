"""The trained model and its storage format."""
