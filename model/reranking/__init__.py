"""Stage 4: the top k, with diversity."""
