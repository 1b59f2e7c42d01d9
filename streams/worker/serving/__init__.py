"""Model swaps, and updates of items and campaigns."""
