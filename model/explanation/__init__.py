"""Stage 5: a reason for each item."""
